// Package policy turns team files into one decision per client and topic. It has no sockets and no clock.
//
// An outside program, such as a check in CI, uses:
//
//   - [Load], which returns a [Set] or [Problems]. [Files] lists what it would read, and [Schema] describes a file.
//   - [Set.Decide], which gives the [Rule] for a [Client] and a topic, and [Set.Teams], [Set.Baselines],
//     [Set.Hash] and [Set.Warnings].
//   - The fields of a [Rule] and a [Team] with their types and constants, and [Rule.Settings] and [Rule.Source], which
//     say where each value came from.
//
// The rest is exported only for the packages above this one and those in its folder, and may change with any release:
//
//   - [Holder], [Copy], and the Reading and Copy of [Options], for reloading and for a start on the last good policy.
//   - [DefaultRule] and [Everything], for weir dev and for lanes whose rule has gone.
//   - [State] and [StateOf], for the writes that get no custody.
//   - The other methods, with which the sidecar and the CLI apply a rule or describe a Set.
//
// keys.go is the format of a file, and the place to add a key. In this folder, reload keeps a Set in step with its
// files, guarantee says what a rule promises a client, and report has that for the admin API. None is for outside programs.
package policy
