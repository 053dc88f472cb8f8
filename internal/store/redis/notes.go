package redis

import (
	"context"
	_ "embed"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/store"
)

var (
	//go:embed lua/replace_notes.lua
	replaceNotesLua    string
	replaceNotesScript = goredis.NewScript(preludeLua + replaceNotesLua)
)

var _ store.NoteReplacer = (*Store)(nil)

// ReplaceNotes implements store.NoteReplacer.
func (s *Store) ReplaceNotes(ctx context.Context, read, replacements []store.Note) error {
	var args []any
	for i, note := range read {
		args = append(args, note.Key, versioned(note.Body), versioned(replacements[i].Body))
	}
	return s.server.exchange(ctx, s.keys[0], s.timeout, func(ctx context.Context, primary *goredis.Client) error {
		return replaceNotesScript.Run(ctx, primary, s.keys, args...).Err()
	})
}
