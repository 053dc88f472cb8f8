package vfs

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// descriptorTries and descriptorPause bound the wait for a descriptor, if another goroutine has taken the spare.
	descriptorTries = 100
	descriptorPause = 10 * time.Millisecond
)

// spare is a descriptor that the process keeps back for folders. A log syncs or lists its folder halfway through
// changes that it cannot take back, where an error fails it and stops the broker. Clients that hold every other
// descriptor must not bring that about.
var spare struct {
	sync.Mutex
	file *os.File // nil until a folder has been opened, and while there is none to be had
}

// withFolder runs use on an open folder, for which it gives up the spare descriptor if need be.
func withFolder(dir string, use func(*os.File) error) error {
	folder, err := os.Open(dir)
	if outOfDescriptors(err) {
		spare.Lock()
		defer spare.Unlock()
		defer keepSpare()
		folder, err = openInPlaceOfSpare(dir)
	} else if spare.TryLock() {
		keepSpare()
		spare.Unlock()
	}
	if err != nil {
		return err
	}
	return errors.Join(use(folder), folder.Close())
}

// keepSpare requires the lock.
func keepSpare() {
	if spare.file == nil {
		spare.file, _ = os.Open(os.DevNull) // the next folder tries again
	}
}

// openInPlaceOfSpare requires the lock.
func openInPlaceOfSpare(dir string) (*os.File, error) {
	_ = spare.file.Close() // nil is only an error
	spare.file = nil
	for tries := 1; ; tries++ {
		folder, err := os.Open(dir)
		if !outOfDescriptors(err) || tries == descriptorTries {
			return folder, err
		}
		time.Sleep(descriptorPause)
	}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
