package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/policy"
)

const starterConfig = `# The sidecar's configuration. Check it with 'weir doctor', and run it with 'weir proxy'.
# Paths are relative to this file. 'weir policy schema proxy' lists every key.

# The bootstrap address for your service.
listen: %q

# The admin API, the console and /metrics.
admin: %q

# Records wait here while the cluster is away, so keep it on a disk that lasts.
data_dir: data

# They are encrypted with this key. Keep a copy of it, since nothing else can read them.
store:
  key_file: store.key

# One file per team, reloaded when they change.
policies: policies

upstream:
  brokers: %s
%s`

const starterPolicy = `# One team's rules. The first that matches a topic applies. 'weir policy schema policy' lists every key.
team: %q

rules:
  - topics: %s

    # Whatever the client asks for.
    acks: all

    # In an outage records wait on disk, and then go out in order by themselves.
    on_exhausted: spool

    # A record that the broker refuses is set aside for 'weir dlq', and the rest of its batch goes on.
    on_invalid: dead_letter

    # Refuse to write to a topic that one broker's failure could damage.
    # require: {replication_factor: 3, min_insync_replicas: 2, unclean_election: false}
`

func initCommand() *cobra.Command {
	var (
		brokers, topics     []string
		team, listen, admin string
		kind, user          string
	)
	cmd := &cobra.Command{
		Use:   "init [FOLDER] --brokers HOST:PORT",
		Short: "Write a starting proxy.yaml and team file",
		Long:  "Write proxy.yaml and policies/TEAM.yaml into a folder, by default this one. No file is overwritten.\nA new key for the store goes into store.key, which is added to the folder's .gitignore.",
		Example: "  weir init --brokers kafka-1:9092,kafka-2:9092 --team payments --topics 'payments.*'\n" +
			"  weir init --for confluent --brokers HOST:9092 --user API_KEY",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			vendor, known := starterVendors[strings.ToLower(kind)]
			if !known {
				return ui.Usagef("--for %q is not one of msk, confluent, eventhubs and redpanda; leave it out for any other cluster", kind)
			}
			if user != "" && vendor.user == "" {
				return ui.Usagef("--user goes with --for confluent or --for redpanda")
			}
			toFill := vendor.toFill(len(brokers) > 0, user != "")
			if len(brokers) == 0 && kind != "" {
				brokers = []string{placeholderBroker}
			}
			if len(brokers) == 0 {
				return ui.Usagef("say where the cluster is with --brokers HOST:PORT; without a cluster, try 'weir dev'")
			}
			if !filepath.IsLocal(team) || team != filepath.Base(team) || strings.HasPrefix(team, ".") {
				return ui.Usagef("--team %q cannot name a file; use a name such as payments", team)
			}
			if err := checkNotOwnUpstream(listen, brokers); err != nil {
				return err
			}
			security := strings.Replace(vendor.security, "USER", strconv.Quote(cmp.Or(user, vendor.user)), 1)
			files := []starterFile{
				{defaultConfigFile, fmt.Sprintf(starterConfig, listen, admin, yamlList(brokers), security)},
				{filepath.Join("policies", team+".yaml"), fmt.Sprintf(starterPolicy, team, yamlList(topics)) + vendor.rule},
			}
			if err := tryStarter(files); err != nil {
				return err
			}
			dir := filepath.Join(args...)
			if err := writeStarter(dir, files); err != nil {
				return err
			}
			if err := writeStoreKey(dir); err != nil {
				return err
			}
			if vendor.password != "" {
				if err := touchPasswordFile(dir); err != nil {
					return err
				}
			}
			path := ui.Printable(filepath.Join(dir, defaultConfigFile))
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Wrote %[1]s and %[2]s. Keep a copy of store.key beside them. Next:\n%[4]s  weir doctor --config %[1]s\n  weir proxy --config %[1]s\nThen give your service %[3]s as its bootstrap address.\n",
				path, ui.Printable(filepath.Join(dir, files[1].path)), listen, toFill)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&brokers, "brokers", nil, "the cluster's bootstrap addresses (required, unless --for leaves them to fill in)")
	flags.StringVar(&kind, "for", "", "write TLS and SASL for a managed `cluster`: msk, confluent, eventhubs or redpanda")
	flags.StringVar(&user, "user", "", "with --for, Confluent's API key or Redpanda's user `name`")
	flags.StringVar(&team, "team", "default", "the team that owns the rule")
	flags.StringSliceVar(&topics, "topics", []string{"*"}, "the topics or patterns that the rule covers")
	flags.StringVar(&listen, "listen", config.Default().Listen, "the sidecar's address for clients")
	flags.StringVar(&admin, "admin", config.Default().Admin, "the sidecar's address for the admin API and the console")
	return cmd
}

type starterFile struct{ path, content string }

func yamlList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(strings.TrimSpace(item))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func checkNotOwnUpstream(listen string, brokers []string) error {
	_, own, _ := yamlfile.SplitAddress(listen) // the loader reports a bad address
	for _, broker := range brokers {
		if host, port, err := yamlfile.SplitAddress(strings.TrimSpace(broker)); err == nil && port == own && sock.IsLoopback(host) {
			return ui.Usagef("the broker at %s has the sidecar's port; choose another, such as --listen 127.0.0.1:9292", broker)
		}
	}
	return nil
}

// tryStarter runs the real loaders on a scratch copy, so that a bad flag leaves nothing behind.
func tryStarter(files []starterFile) error {
	scratch, err := os.MkdirTemp("", "weir-init")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := writeStarter(scratch, files); err != nil {
		return err
	}
	if _, err := loadConfiguredPolicies(filepath.Join(scratch, defaultConfigFile), policy.Options{}); err != nil {
		return ui.Usagef("these flags make files that do not load, so none was written:\n%s", strings.ReplaceAll(err.Error(), scratch+"/", ""))
	}
	return nil
}

func writeStarter(dir string, files []starterFile) error {
	for _, file := range files {
		path := filepath.Join(dir, file.path)
		if _, err := os.Lstat(path); err == nil {
			return ui.Usagef("%s exists already; edit it, or name another folder", path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, file := range files {
		path := filepath.Join(dir, file.path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(file.content), 0o644); err != nil {
			return err
		}
	}
	return nil
}
