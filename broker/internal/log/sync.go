package log

// Sync makes durable all that was appended before the call. Callers that arrive
// while a sync runs share the next one, and appends go on meanwhile.
//
// A failed sync fails the log for good: the system may have dropped the pages,
// and would report a second attempt as a success. It may also forget such a
// failure along with a file that nobody has open, so what was written to one is
// read back: from memory if the file was not forgotten, and otherwise from the disk.
func (l *Log) Sync() error {
	l.mu.Lock()
	wanted := l.end
	l.mu.Unlock()

	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	files, end, names, err := l.beginSync(wanted)
	defer func() {
		for _, st := range files {
			st.file.release()
		}
	}()
	if err != nil || files == nil {
		return err
	}
	for _, st := range files {
		if err := st.file.Sync(); err != nil {
			return l.lockAndFail(err)
		}
		if _, err := st.segment.verify(st.file, st.from, st.to.position); err != nil {
			return l.lockAndFail(err)
		}
	}
	if names {
		if err := l.fs.SyncDir(l.dir); err != nil {
			return l.lockAndFail(err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced = end
	return nil
}

// beginSync returns what must be synced for the log's present end, or no file
// if an earlier sync has covered wanted. Each stretch is what must be read back.
func (l *Log) beginSync(wanted int64) (files []stretch, end int64, names bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil || l.synced >= min(wanted, l.end) {
		return nil, 0, false, l.failed
	}
	for _, s := range l.segments[l.segmentAt(l.synced):] {
		h, err := s.acquire()
		if err != nil {
			return files, 0, false, storageError(err)
		}
		files = append(files, stretch{segment: s, file: h})
	}
	for i := range files {
		if st, s := &files[i], files[i].segment; s.unwatched != nil {
			st.from, st.to.position, s.unwatched = *s.unwatched, s.size, nil
		}
	}
	names, l.namesUnsynced = l.namesUnsynced, false
	return files, l.end, names, nil
}
