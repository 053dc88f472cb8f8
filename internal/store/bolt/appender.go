package bolt

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/store"
)

// payloadFile is what the writer knows about one file.
type payloadFile struct {
	size   int64 // on disk
	live   int64 // frames that the committed index points at
	erased int64 // the unused bytes that it had when it was last erased
	quiet  int   // rounds of housekeeping since live changed
}

// appender writes frames to the newest payload file.
type appender struct {
	dir      string
	fileSize int64 // past which the next commit starts a new file
	files    map[uint64]*payloadFile

	newest uint64
	open   *os.File // newest, or nil once that is sealed
	out    *bufio.Writer
	end    int64 // of the frames appended; files[newest].size is that of those synced
}

func newAppender(dir string, fileSize int64, sizes map[uint64]int64) *appender {
	a := &appender{dir: dir, fileSize: fileSize, files: map[uint64]*payloadFile{}, out: bufio.NewWriterSize(nil, 128<<10)}
	for number, size := range sizes {
		a.files[number], a.newest = &payloadFile{size: size}, max(a.newest, number)
	}
	return a
}

// append adds a frame, which is durable after sync. After an error the caller must call abandon.
func (a *appender) append(id store.EntryID, payload []byte) (location, error) {
	if a.open == nil {
		if err := a.start(); err != nil {
			return location{}, err
		}
	}
	at := location{file: a.newest, offset: a.end, length: uint32(len(payload))}
	header := binary.BigEndian.AppendUint32(append(a.out.AvailableBuffer(), id[:]...), at.length)
	_, _ = a.out.Write(binary.BigEndian.AppendUint32(header, crc32.Checksum(payload, castagnoli))) // an error sticks
	_, err := a.out.Write(payload)
	a.end += at.frameSize()
	return at, err
}

func (a *appender) start() error {
	a.newest++
	f, err := os.OpenFile(payloadPath(a.dir, a.newest), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	a.open, a.files[a.newest], a.end = f, &payloadFile{}, int64(len(payloadFileHeader))
	a.out.Reset(f)
	_, _ = a.out.WriteString(payloadFileHeader) // into the empty buffer
	return fsutil.SyncDir(a.dir)
}

func (a *appender) sync() error {
	if a.open == nil || a.end == a.files[a.newest].size {
		return nil
	}
	if err := errors.Join(a.out.Flush(), syncData(a.open)); err != nil {
		return err
	}
	a.files[a.newest].size = a.end
	if a.end >= a.fileSize {
		a.seal()
	}
	return nil
}

// abandon gives back what was not synced. The file is not written again, because
// after a failed sync a later one may report success for pages that were dropped.
func (a *appender) abandon() {
	if a.open != nil {
		_ = a.open.Truncate(a.files[a.newest].size) // at worst, garbage stays until the file goes
		a.seal()
	}
}

func (a *appender) seal() {
	if a.open != nil {
		_ = a.open.Close() // all that counts is synced
		a.open = nil
	}
}

func (a *appender) writing(number uint64) bool { return a.open != nil && number == a.newest }
