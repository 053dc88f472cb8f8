package history

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// parse reads events such as "send a; ack a 0; read a 0 by=c2". Everything is in one group, and in partition 0 unless it says "in=1".
func parse(script string) (events []Event) {
	for line := range strings.SplitSeq(script, ";") {
		words := strings.Fields(line)
		e := Event{At: time.Duration(len(events)), Kind: Kind(words[0]), Actor: "only", Group: "group", Topic: "topic"}
		for _, word := range words[1:] {
			offset, err := strconv.ParseInt(word, 10, 64)
			switch name, value, _ := strings.Cut(word, "="); {
			case name == "by":
				e.Actor = value
			case name == "in":
				e.Partition = int32(value[0] - '0')
			case name == "on":
				e.Cluster = value
			case name == "key":
				e.Key = value
			case name == "copy":
				e.Copy = true
			case name == "txn":
				e.Txn = value
			case name == "id":
				e.MessageID = value
			case err == nil:
				e.Offset = offset
			default:
				e.Value = word
			}
		}
		if slices.Contains([]Kind{Commit, Abort, Switching, Forced, Switched}, e.Kind) {
			e.Topic = ""
		}
		events = append(events, e)
	}
	return events
}

func TestCheck(t *testing.T) {
	const two = "send a; send b; ack a 0; ack b 1; logged a 0; logged b 1"
	const planned, forced = "; switching; switched", "; switching; forced; switched"
	const mirrored = "send a; send b; send c; ack b 1; logged a 0 on=p; logged b 1 on=p; logged c 2 on=p; logged a 5 on=s copy; logged b 6 on=s copy; logged c 7 on=s copy"
	const older, newer = "send a key=k; ack a 0", "; send b key=k; ack b 1"
	const crossed = "; logged a 0 on=p; logged b 1 on=p copy; logged b 1 on=s; logged a 2 on=s copy"
	for script, want := range map[string][]Flaw{
		mirrored + "; read a 0; offer 1; accept 1" + planned + "; assign; read b 6 copy; read c 7 copy; finished": nil,
		mirrored + "; read a 0; read b 1; offer 2; accept 2" + planned + planned + "; assign; read a 0":           nil,
		mirrored + "; read a 0; offer 1" + planned + "; assign; read c 7 copy":                                    {Skipped},
		mirrored + "; read a 0" + planned + "; read c 7 copy":                                                     {Skipped},
		mirrored + "; read a 0; read b 1" + planned + "; read a 5 copy; read c 7 copy":                            {Skipped},
		mirrored + planned + "; read a 5 copy; read b 6 copy; read a 5 copy":                                      {WentBack},
		mirrored + planned + "; read a 5 copy; offer 6; accept 6; assign; read a 5 copy":                          {OffsetLost},
		mirrored + planned + "; read a 4 copy":                                                                    {Forked},
		mirrored + "; acquired c 2; acquired a 0" + planned + "; acquired b 6 copy; acquired c 7 copy; finished":  nil,
		mirrored + "; acquired c 2; acquired a 0; finished":                                                       {Unread},

		"send a; unstorable a" + forced + "; ack a 7; logged a 0 on=p; logged a 7 on=s":  nil,
		"send a; unstorable a" + planned + "; ack a 7; logged a 0 on=p; logged a 7 on=s": {OnBoth},
		"send a; unstorable a; ack a 0" + forced + "; logged a 0 on=p; logged a 7 on=s":  {OnBoth},

		older + newer + "; logged b 1":       nil,
		older + "; send b key=k; logged b 1": nil,
		older + forced + newer + crossed:     nil,
		older + planned + newer + crossed:    {StaleKey},
		older + newer + "; logged a 0":       {StaleKey},
		older + newer:                        {StaleKey},
		"send a key=k; ack a -5; send b key=k by=other; ack b 0; logged b 0; logged a 1": {StaleKey},

		"send a; send b; ack a 5; ack b 0; logged a 5 on=primary; logged b 0 on=standby": nil,
		"send a; send b; ack a 0; ack b 0; logged a 0 on=primary; logged b 0 on=standby": nil,
		"send a; ack a -5; logged a 0 on=primary; logged a 7 on=standby":                 {OnBoth},

		two + "; assign; read a 0; read b 1; offer 2; accept 2; resting 2":      nil,
		"send a; send b; fail b; send c; ack c -5; stored c":                    nil,
		"send a; send b; ack a -5; ack b 0; buried a; logged b 0; logged a 1":   nil,
		"send a; send b; ack b 0; logged b 0; logged a 1":                       nil,
		"send a txn=1; ack a 0; abort txn=1; send b txn=2; ack b 2":             nil,
		two + "; assign; read a 0; assign by=next; read a 0 by=next":            nil,
		two + "; offer 2; accept 2; offer 1 by=late; resting 1":                 nil,
		two + "; read a 0; offer 1; assign by=next; read b 1 by=next":           nil,
		"send a id=1; send b id=1; ack a 0; ack b -5; logged a 0":               nil,
		"send a id=1; send b id=1; ack b -5; stored a":                          nil,
		"send a; ack a -5; dropped a":                                           nil,
		"send a; send b; ack a 0; erased a; ack b 0; logged b 0; logged a 1":    nil,
		"send a; resent a; ack a 1; logged a 0; logged a 1":                     nil,
		"send a id=1; send b id=1; logged a 0; logged b 1":                      {Duplicate},
		"send a id=1; send b id=1; ack b -5":                                    {Vanished},
		"send a; erased a; logged a 0; logged a 1":                              {Duplicate},
		"send a; resent a; ack a 0":                                             {Lost},
		"send a; ack a 0; stored a":                                             {Lost},
		"stored a":                                                              {Unsent},
		"read a 0":                                                              {Unsent},
		"send a; send b; read a 0; read b 0 by=other; logged a 0; logged b 1":   {Forked, Forked, Forked},
		"send a; ack a 0":                                                       {Lost},
		"send a; read a 0":                                                      {Lost},
		"send a txn=1; ack a 0; commit txn=1":                                   {Lost},
		"send a; ack a -5":                                                      {Vanished},
		"send a; logged a 0; logged a 1":                                        {Duplicate},
		"logged a 0":                                                            {Unsent},
		"send a; fail a; logged a 0":                                            {FailedWritten},
		"send a; ack a 0; logged a 1":                                           {Forked},
		"send a; send b; ack a 0; logged b 0":                                   {Lost, Forked},
		"send a; send b; ack a -5; ack b 0; logged b 0; logged a 1":             {Reordered},
		two + "; assign; read b 1":                                              {Skipped},
		two + "; send c; logged c 2; read a 0; read c 2":                        {Skipped},
		two + "; read a 0; read b 1; read a 0":                                  {WentBack},
		"send a txn=1; abort txn=1; read a 0":                                   {AbortedRead},
		"send a txn=1; send b txn=1; ack a 0; ack b 1; logged a 0":              {Torn},
		two + "; offer 2; accept 2; resting 1":                                  {OffsetLost},
		two + "; read a 0; offer 1; accept 1; assign by=next; read a 0 by=next": {OffsetLost},

		"send a id=1; send b id=1 in=1; ack a -5; logged b 0 in=1":   nil,
		"send a id=1; send b id=1 in=1; logged a 0; logged b 0 in=1": {Duplicate},
		"send a txn=1; send b txn=1 in=1; ack a 0; logged b 0 in=1":  {Torn},
		"send a txn=1 in=1; send b txn=1; ack a 0 in=1; logged b 0":  {Torn},
		"send a; logged a 0 in=1":                                    {Unsent},
	} {
		if got := flaws(Check(parse(script))); !slices.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", script, got, want)
		}
		recorder := newRecorder(t)
		for _, e := range parse(script) {
			recorder.Add(e)
		}
		if got := checkRecorded(t, recorder); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s, recorded:\n got %q\nwant %q", script, got, want)
		}
	}
}
