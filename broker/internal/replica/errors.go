package replica

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Code returns the Kafka error code for an error of this package or of a log, and 0 for nil.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	var kafka *kerr.Error
	switch {
	case errors.As(err, &kafka):
		return kafka.Code
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return kerr.RequestTimedOut.Code
	}
	return kerr.UnknownServerError.Code
}
