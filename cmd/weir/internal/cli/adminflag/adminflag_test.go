package adminflag

import (
	"slices"
	"testing"

	"github.com/spf13/cobra"
)

func TestTheVariableListsAddressesAsTheFlagDoes(t *testing.T) {
	t.Setenv("WEIR_ADMIN", "a:1,b:2")
	for args, want := range map[string][]string{"--token-file=t": {"a:1", "b:2"}, "--admin=c:3,d:4": {"c:3", "d:4"}} {
		var flags Flags
		cmd := new(cobra.Command)
		flags.Register(cmd)
		if err := cmd.ParseFlags([]string{args}); err != nil || !slices.Equal(flags.Addresses, want) {
			t.Errorf("%s gave %q and %v, want %q", args, flags.Addresses, err, want)
		}
	}
}
