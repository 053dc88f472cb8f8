package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// Set by the linker in release builds. Otherwise Go's build information fills them.
var version, commit string

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version and commit",
		Example: "  weir version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "weir", buildIdentity())
			return err
		},
	}
}

func buildIdentity() string {
	release, revision := releaseAndCommit()
	return fmt.Sprintf("%s (commit %s, %s, %s/%s)", release, revision, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func releaseAndCommit() (string, string) {
	v, c := "devel", "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version != "" && info.Main.Version != "(devel)" {
			v = info.Main.Version
		}
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				c = setting.Value
			}
		}
	}
	return cmp.Or(version, v), cmp.Or(commit, c)
}
