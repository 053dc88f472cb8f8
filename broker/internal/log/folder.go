package log

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/weirmq/weir/broker/internal/vfs"
)

const (
	// metadataName is Kafka's file for the topic ID:
	//
	//	version: 0
	//	topic_id: <16 bytes in URL-safe base64>
	metadataName = "partition.metadata"

	// removedSuffix ends the name of a folder that is on its way out. No
	// partition's folder can have it, since those end in a number.
	removedSuffix = ".gone"

	// cleanMarkName holds a version and the number of partitions at the stop, as text.
	cleanMarkName    = "weir.clean-stop"
	cleanMarkVersion = 1
)

// DirName returns the name of a partition's folder.
func DirName(topic string, partition int32) string { return topic + "-" + strconv.Itoa(int(partition)) }

func parseDirName(name string) (topic string, partition int32, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	number, err := strconv.ParseUint(name[dash+1:], 10, 31)
	return name[:max(dash, 0)], int32(number), dash > 0 && err == nil
}

// CheckFormats returns ErrFutureFormat if a newer release wrote any log under root. It changes
// nothing, and leaves every other fault for whoever opens that log.
func CheckFormats(fsys vfs.FS, root string) error {
	if _, _, err := readCleanMark(fsys, root); errors.Is(err, ErrFutureFormat) {
		return err
	}
	entries, err := fsys.List(root)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if _, _, ok := parseDirName(e.Name); !ok || !e.IsDir {
			continue
		}
		dir := filepath.Join(root, e.Name)
		if _, err := readTopicID(fsys, dir); errors.Is(err, ErrFutureFormat) {
			return err
		}
		path := filepath.Join(dir, checkpointName)
		data, _ := vfs.ReadFile(fsys, path)
		if _, _, err := decodeCheckpoint(data); errors.Is(err, ErrFutureFormat) {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// Found is a partition's folder. TopicID is zero if it cannot be read.
type Found struct {
	Dir       string
	Topic     string
	Partition int32
	TopicID   [16]byte
}

// List returns the partitions under root, and finishes removals that a crash interrupted.
func List(fsys vfs.FS, root string) ([]Found, error) {
	entries, err := fsys.List(root)
	if err != nil {
		return nil, err
	}
	var found []Found
	for _, e := range entries {
		dir := filepath.Join(root, e.Name)
		name, removed := strings.CutSuffix(e.Name, removedSuffix)
		topic, partition, ok := parseDirName(name)
		switch {
		case !e.IsDir || !ok:
		case removed:
			if err := fsys.Remove(dir); err != nil {
				return nil, err
			}
		default:
			id, err := readTopicID(fsys, dir)
			if errors.Is(err, ErrFutureFormat) {
				return nil, err
			}
			found = append(found, Found{Dir: dir, Topic: topic, Partition: partition, TopicID: id})
		}
	}
	return found, nil
}

// Remove deletes the folder of a log that is not open. A crash leaves all of it or none.
func Remove(fsys vfs.FS, dir string) error {
	gone, err := SetAside(fsys, dir, "")
	if err != nil {
		return err
	}
	return fsys.Remove(gone)
}

// SetAside is the first step of Remove. It durably gives the folder a name that begins with prefix, and returns
// its path. If the caller does not remove that, the next List does.
func SetAside(fsys vfs.FS, dir, prefix string) (gone string, err error) {
	// The longest topic name leaves a file name no room for prefix and suffix.
	const keptBytes = 200
	root, name := filepath.Split(filepath.Clean(dir))
	gone = filepath.Join(root, prefix+name[max(0, len(name)-keptBytes):]+removedSuffix)
	if err := fsys.Remove(gone); err != nil {
		return "", err
	}
	if err := fsys.Rename(dir, gone); errors.Is(err, fs.ErrNotExist) {
		return gone, nil
	} else if err != nil {
		return "", err
	}
	return gone, fsys.SyncDir(filepath.Dir(gone))
}

// WriteCleanMark records that every log under root was closed without an error.
func WriteCleanMark(fsys vfs.FS, root string) error {
	found, err := List(fsys, root)
	if err != nil {
		return err
	}
	return vfs.WriteAtomic(fsys, filepath.Join(root, cleanMarkName), fmt.Appendf(nil, "%d %d\n", cleanMarkVersion, len(found)))
}

// TakeCleanMark reports whether the last run ended with WriteCleanMark and no
// partition has been removed since. It durably removes the mark, so that it
// cannot speak for this run.
func TakeCleanMark(fsys vfs.FS, root string) (bool, error) {
	partitions, legible, err := readCleanMark(fsys, root)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	found, err := List(fsys, root)
	if err != nil {
		return false, err
	}
	if err := fsys.Remove(filepath.Join(root, cleanMarkName)); err != nil {
		return false, err
	}
	whole := len(found) >= partitions && !slices.ContainsFunc(found, func(f Found) bool { return f.TopicID == [16]byte{} })
	return legible && whole, fsys.SyncDir(root)
}

func readCleanMark(fsys vfs.FS, root string) (partitions int, legible bool, err error) {
	path := filepath.Join(root, cleanMarkName)
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return 0, false, err
	}
	var version int
	_, illegible := fmt.Sscan(string(data), &version, &partitions)
	if version > cleanMarkVersion {
		return 0, false, fmt.Errorf("%s: %w", path, ErrFutureFormat)
	}
	return partitions, illegible == nil, nil
}

func encodeTopicID(id [16]byte) []byte {
	return []byte("version: 0\ntopic_id: " + base64.RawURLEncoding.EncodeToString(id[:]))
}

func readTopicID(fsys vfs.FS, dir string) (id [16]byte, err error) {
	path := filepath.Join(dir, metadataName)
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return id, err
	}
	words := strings.Fields(string(data))
	if len(words) >= 2 && words[0] == "version:" && words[1] != "0" {
		return id, fmt.Errorf("%s: %w", path, ErrFutureFormat)
	}
	if len(words) == 4 && slices.Equal(words[:3], []string{"version:", "0", "topic_id:"}) {
		if raw, err := base64.RawURLEncoding.DecodeString(words[3]); err == nil && len(raw) == len(id) {
			return [16]byte(raw), nil
		}
	}
	return id, &DamageError{File: path, Cause: errors.New("it holds no topic ID")}
}
