package manager

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy/mask"
)

// maxMendAttempts bounds how often a mend starts again because another record of its batch was changed.
const maxMendAttempts = 8

// partNames takes the fields of an export out of the importer's errors.
var partNames = strings.NewReplacer(`"decoded_key"`, "the key", `"decoded_value"`, "the value")

// Mend changes one dead letter as an import of one line would, but never adds a record, and only if the record is still
// at options.Revision. That is compared on the entry whose own revision the commit depends on, so of two rivals one wins.
func (mgr *Manager) Mend(ctx context.Context, id dlq.RecordID, change dlq.Mend, options dlq.MendOptions) (mended dlq.Mended, err error) {
	if options.DryRun {
		plan, err := mgr.planMend(ctx, id, change, options.Revision, nil)
		if err == nil {
			err = mgr.auditLook(ctx, "show", url.Values{}, plan.details)
		}
		if err != nil {
			return mended, err
		}
		return plan.Mended, nil
	}
	if options.Revision == "" {
		return mended, input.BadRequest("a mend needs the revision that its dry run gave, so that it overwrites nobody's change")
	}
	err = mgr.audited(ctx, "mend", url.Values{"id": {id.String()}, "parts": changedParts(change)}, func(trail *auditTrail) (_ string, err error) {
		var plan mendPlan
		for range maxMendAttempts {
			plan, err = mgr.planMend(ctx, id, change, options.Revision, trail)
			if err == nil && plan.Changed {
				err = mgr.store.Commit(ctx, plan.tx)
			}
			if !errors.Is(err, store.ErrConflict) {
				break
			}
		}
		if err != nil {
			return "0 mended", err
		}
		mended = plan.Mended
		if !mended.Changed {
			return "0 mended", nil
		}
		return "1 mended", nil
	})
	return mended, err
}

func changedParts(change dlq.Mend) []string {
	parts := []string{}
	if change.Key != nil || change.KeyJSON != nil {
		parts = append(parts, "key")
	}
	if change.Headers != nil {
		parts = append(parts, "headers")
	}
	if change.Value != nil || change.ValueJSON != nil {
		parts = append(parts, "value")
	}
	return parts
}

type mendPlan struct {
	dlq.Mended
	details dlq.Details
	tx      *store.Tx
}

func (mgr *Manager) planMend(ctx context.Context, id dlq.RecordID, change dlq.Mend, revision string, trail *auditTrail) (plan mendPlan, err error) {
	line, err := lineOfMend(id, change)
	if err != nil {
		return plan, err
	}
	format, err := mgr.store.Format(ctx)
	if err != nil {
		return plan, err
	}
	im := importer{
		manager: mgr, trail: trail, now: time.Now(), decoders: mgr.newDecoders(ctx, false),
		keepsVersions: format >= store.Format2, cut: map[store.EntryID]*selection{},
	}
	refusal := fmt.Errorf("%w: %s was delivered or purged, or another sidecar has it", dlq.ErrNoRecord, id)
	one := dlq.Filter{IDs: []dlq.RecordID{id}, States: dlq.States()}
	err = mgr.eachRecord(ctx, walk{filter: one}, dlq.RecordID{}, func(s *selection, i int) error {
		stored := s.record(i)
		plan.details, plan.Revision = stored.Details, revisionOf(&stored)
		refusal = checkMendable(&stored, cmp.Or(revision, plan.Revision))
		if refusal != nil {
			return errStop
		}
		if err := im.replace(s, i, &stored, line); err != nil {
			refusal = input.BadRequest("nothing can be saved: %s", partNames.Replace(err.Error()))
		}
		return errStop
	})
	if err := cmp.Or(err, refusal); err != nil {
		return plan, err
	}
	plan.tx, plan.Changed, plan.Unversioned = im.transaction(), im.result.Replaced > 0, !im.keepsVersions
	plan.Topic, plan.Key, plan.Value, plan.Headers = line.Topic, line.Key, line.Value, line.Headers
	plan.KeyJSON, plan.ValueJSON = im.jsonOf(line, schema.Key), im.jsonOf(line, schema.Value)
	plan.Check, plan.Why = mgr.checkRule(line)
	return plan, nil
}

// lineOfMend returns the line of an import that makes the change.
func lineOfMend(id dlq.RecordID, change dlq.Mend) (*importLine, error) {
	line := &importLine{given: map[string]bool{"key": change.Key != nil, "value": change.Value != nil, "headers": change.Headers != nil}}
	line.ID = id
	if change.Headers != nil {
		line.Headers = *change.Headers
	}
	err := cmp.Or(
		readMendedPart(schema.Key, change.Key, change.KeyJSON, &line.Key, &line.DecodedKey),
		readMendedPart(schema.Value, change.Value, change.ValueJSON, &line.Value, &line.DecodedValue),
	)
	if err == nil && mask.Shows(new(line.wireRecord())) {
		err = input.BadRequest("%s stands for what a reader may not see, and is never stored; write the real value", mask.Placeholder)
	}
	return line, err
}

func readMendedPart(part schema.Part, spelled json.RawMessage, text *string, data *dlq.Data, decoded *json.RawMessage) error {
	switch {
	case spelled != nil && text != nil:
		return input.BadRequest("give %s or %s_json, not both", part, part)
	case spelled != nil:
		if err := data.UnmarshalJSON(spelled); err != nil {
			return input.BadRequest("%s: %v", part, err)
		}
	case text != nil:
		*decoded = json.RawMessage(*text)
		if _, err := jsondoc.Parse(*decoded); err != nil {
			return input.BadRequest("the %s is not JSON: %v", part, err)
		}
	}
	return nil
}

// revisionOf changes with all that a mend or an import can change. The versions tell a record that was changed back.
func revisionOf(r *dlq.Record) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %d %q %q %d %d", r.Topic, r.Partition, r.Team, r.Principal, r.Timestamp, len(r.Earlier))
	add := func(data dlq.Data) {
		fmt.Fprintf(sum, " %t %d ", data == nil, len(data))
		sum.Write(data)
	}
	add(r.Key)
	add(r.Value)
	for _, h := range r.Headers {
		add(h.Key)
		add(h.Value)
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

func checkMendable(stored *dlq.Record, revision string) error {
	switch {
	case stored.State != dlq.StateDead:
		return fmt.Errorf("%w: its state is %s, and only a dead letter can be mended", dlq.ErrChanged, stored.State)
	case revisionOf(stored) != revision:
		return fmt.Errorf("%w: somebody else has mended it meanwhile, so nothing was saved", dlq.ErrChanged)
	case stored.Undecodable != "":
		return input.BadRequest("its batch cannot be decoded; replace that by export and import")
	}
	return nil
}

// jsonOf is "" for a part that no schema decodes.
func (im *importer) jsonOf(line *importLine, part schema.Part) string {
	record := line.wireRecord()
	if !im.decoders.hasRegistry || !schema.Framed(&record, part) {
		return ""
	}
	decoded, err := im.decoders.decode(&record, part, schema.View{})
	if err != nil {
		return ""
	}
	return string(decoded.JSON)
}

// checkRule makes the check that a replay to the record's own topic makes.
func (mgr *Manager) checkRule(line *importLine) (result, why string) {
	var check RecordCheck
	if mgr.rules != nil && line.Reason != string(store.ReasonCopy) {
		check = mgr.rules(line.Team, line.Client, line.Topic)
	}
	if check == nil {
		return "none", ""
	}
	err := check(new(line.wireRecord()))
	switch {
	case err == nil:
		return "passes", ""
	case schema.Pending(err) != nil:
		return "unknown", schema.Pending(err).Error()
	}
	return "fails", err.Error()
}
