package meta

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Error is a refusal with Kafka's error code and a message that names the cause.
// errors.Is matches it against the kerr value of that code.
type Error struct {
	Code    int16  `json:"code"`
	Message string `json:"message"`
}

// Errorf returns an Error of the given kind.
func Errorf(kind *kerr.Error, format string, args ...any) *Error {
	return &Error{Code: kind.Code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return kerr.ErrorForCode(e.Code) }

// Err returns e as an error, and a nil e as a nil error.
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	return e
}

// Wire returns the two fields that report e in a response; 0 and nil for a nil e.
func (e *Error) Wire() (code int16, message *string) {
	if e == nil {
		return 0, nil
	}
	return e.Code, &e.Message
}

// AsError finds the Error in err. Any other failure is UNKNOWN_SERVER_ERROR.
func AsError(err error) *Error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return Errorf(kerr.UnknownServerError, "%v", err)
}
