package bolt

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/weirmq/weir/internal/store"
)

// A payload file is only ever appended to, and only by the run that made it:
//
//	file:  version u8 | "weirpay" | frame...
//	frame: entry ID 12 | length u32 | CRC-32C of the bytes u32 | bytes
//
// Numbers are big-endian. A frame counts only while the index points at it, so
// a torn tail needs no repair. Erasing turns the CRC and bytes of the others into zeros,
// and may join neighbours into one frame.
const (
	payloadFileHeader = "\x01weirpay"
	payloadSuffix     = ".pay"
	frameHeaderSize   = 20
	frameLengthAt     = 12
	frameChecksumAt   = 16
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// location is where a frame lies.
type location struct {
	file   uint64
	offset int64
	length uint32
}

const locationSize = 20

func (l location) appendTo(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, l.file)
	b = binary.BigEndian.AppendUint64(b, uint64(l.offset))
	return binary.BigEndian.AppendUint32(b, l.length)
}

func decodeLocation(b []byte) location {
	return location{
		file:   binary.BigEndian.Uint64(b),
		offset: int64(binary.BigEndian.Uint64(b[8:])),
		length: binary.BigEndian.Uint32(b[16:]),
	}
}

func (l location) frameSize() int64 { return frameHeaderSize + int64(l.length) }

func payloadPath(dir string, file uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%016x%s", file, payloadSuffix))
}

// listPayloadFiles returns the size of each payload file in dir.
func listPayloadFiles(dir string) (map[uint64]int64, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sizes := make(map[uint64]int64, len(found))
	for _, f := range found {
		name, isPayload := strings.CutSuffix(f.Name(), payloadSuffix)
		file, err := strconv.ParseUint(name, 16, 64)
		if !isPayload || err != nil {
			continue
		}
		info, err := f.Info()
		if err != nil {
			return nil, err
		}
		sizes[file] = info.Size()
	}
	return sizes, nil
}

// checkPayloadFormat refuses a file from a newer release. Damage is left for the reader of each entry to report.
func checkPayloadFormat(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var header [len(payloadFileHeader)]byte
	_, _ = io.ReadFull(f, header[:])
	if string(header[1:]) == payloadFileHeader[1:] && header[0] > payloadFileHeader[0] {
		return fmt.Errorf("%s has format %d: it %w", filepath.Base(path), header[0], store.ErrNewerFormat)
	}
	return nil
}

// payloadReader reads frames, and keeps the last file that it used open.
type payloadReader struct {
	dir  string
	file uint64
	open *os.File

	// With ahead set, a frame that follows the last one is read together with those after it, and they share their memory.
	ahead bool
	end   int64  // of the last frame
	rest  []byte // read already, from end on
}

const readAheadBytes = 32 << 10

// frame returns the bytes at a location in the open file.
func (r *payloadReader) frame(at location) ([]byte, error) {
	size, follows := int(at.frameSize()), at.offset == r.end
	if !follows || len(r.rest) < size {
		room := size
		if follows && r.ahead {
			room = max(size, readAheadBytes/size*size)
		}
		r.rest = make([]byte, room)
		n, err := r.open.ReadAt(r.rest, at.offset)
		if n < size {
			r.rest = nil
			return nil, err
		}
		r.rest = r.rest[:n]
	}
	frame := r.rest[:size:size]
	r.rest, r.end = r.rest[size:], at.offset+int64(size)
	return frame, nil
}

func (r *payloadReader) read(id store.EntryID, at location) ([]byte, error) {
	if r.open == nil || r.file != at.file {
		r.close()
		f, err := os.Open(payloadPath(r.dir, at.file))
		if err != nil {
			return nil, fmt.Errorf("entry %s: %w", id, err)
		}
		r.open, r.file, r.end, r.rest = f, at.file, 0, nil
	}
	damaged := func(how string) error {
		return fmt.Errorf("entry %s in %s at byte %d %w: %s; purge the entry, with --include-outbox if it is there, to go on without it", id, r.open.Name(), at.offset, store.ErrDamaged, how)
	}
	frame, err := r.frame(at)
	if errors.Is(err, io.EOF) {
		return nil, damaged("the file ends before it does")
	} else if err != nil {
		return nil, fmt.Errorf("entry %s in %s at byte %d: %w", id, r.open.Name(), at.offset, err)
	}
	payload := frame[frameHeaderSize:]
	if store.EntryID(frame) != id || binary.BigEndian.Uint32(frame[frameChecksumAt:]) != crc32.Checksum(payload, castagnoli) {
		return nil, damaged("its checksum does not match")
	}
	return payload, nil
}

func (r *payloadReader) entry(e *stored) (store.Entry, error) {
	payload, err := r.read(e.ID, e.at)
	if errors.Is(err, store.ErrDamaged) {
		return store.Entry{}, &store.DamagedEntryError{Meta: e.Meta, Err: err}
	}
	if err != nil {
		return store.Entry{}, err
	}
	return store.DecodeEntry(e.Meta, payload)
}

func (r *payloadReader) close() {
	if r.open != nil {
		_ = r.open.Close() // read-only
		r.open = nil
	}
}

// walkFrames visits the header of each whole frame in a payload file.
func walkFrames(dir string, file uint64, visit func(id store.EntryID, at location)) error {
	f, err := os.Open(payloadPath(dir, file))
	if err != nil {
		return err
	}
	defer f.Close()
	in := bufio.NewReaderSize(f, 64<<10)
	offset := int64(len(payloadFileHeader))
	_, err = in.Discard(len(payloadFileHeader))
	for err == nil {
		var header [frameHeaderSize]byte
		_, err = io.ReadFull(in, header[:])
		if err != nil {
			break
		}
		at := location{file: file, offset: offset, length: binary.BigEndian.Uint32(header[frameLengthAt:])}
		_, err = in.Discard(int(at.length))
		if err == nil {
			visit(store.EntryID(header[:]), at)
			offset += at.frameSize()
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}
