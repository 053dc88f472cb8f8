package log

// Sync makes durable all that was appended before the call. Callers that arrive
// while a sync runs share the next one, and appends go on meanwhile.
//
// A failed sync fails the log for good: the system may have dropped the pages,
// and would report a second attempt as a success.
func (l *Log) Sync() error {
	l.mu.Lock()
	wanted := l.end
	l.mu.Unlock()

	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	files, end, names, err := l.beginSync(wanted)
	defer func() {
		for _, h := range files {
			h.release()
		}
	}()
	if err != nil || files == nil {
		return err
	}
	for _, h := range files {
		if err := h.Sync(); err != nil {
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
// if an earlier sync has covered wanted.
func (l *Log) beginSync(wanted int64) (files []*handle, end int64, names bool, err error) {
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
		files = append(files, h)
	}
	names, l.namesUnsynced = l.namesUnsynced, false
	return files, l.end, names, nil
}
