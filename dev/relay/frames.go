package relay

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The relay and the test harness frame and encode with franz-go alone, so that a fault in the
// product's own wire code cannot hide behind the same fault here.

const maxFrameBytes = 256 << 20

// ReadFrame returns a frame with its size prefix.
func ReadFrame(r io.Reader) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size < 4 || size > maxFrameBytes {
		return nil, fmt.Errorf("a frame announces %d bytes", size)
	}
	frame := make([]byte, 4+size)
	copy(frame, prefix[:])
	_, err := io.ReadFull(r, frame[4:])
	return frame, err
}

// hasHeaderTags holds for flexible responses, except that to ApiVersions.
func hasHeaderTags(response kmsg.Response) bool {
	return response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16()
}

// DecodeResponse reads a frame into a response whose version is set.
func DecodeResponse(frame []byte, into kmsg.Response) (correlationID int32, err error) {
	reader := kbin.Reader{Src: frame[4:]}
	correlationID = reader.Int32()
	if hasHeaderTags(into) {
		kmsg.SkipTags(&reader)
	}
	// A refused ApiVersions version gets a response of version 0.
	if into.Key() == kmsg.ApiVersions.Int16() && len(reader.Src) >= 2 && int16(binary.BigEndian.Uint16(reader.Src)) == kerr.UnsupportedVersion.Code {
		into.SetVersion(0)
	}
	return correlationID, into.ReadFrom(reader.Src)
}

func encodeResponse(correlationID int32, response kmsg.Response) []byte {
	frame := kbin.AppendInt32(make([]byte, 4), correlationID)
	if hasHeaderTags(response) {
		frame = append(frame, 0)
	}
	frame = response.AppendTo(frame)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}
