package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/auth"
)

// `weir cluster user` and `weir cluster acl`.

func clusterUserCommand(cluster *clusterFlags) *cobra.Command {
	var passwordFile string
	set := &cobra.Command{
		Use: "set NAME --from-file FILE", Short: "Add a user or change a password, for every mechanism",
		Example: "  weir cluster user set checkout --from-file checkout.password", Args: cobra.ExactArgs(1),
		RunE: cluster.withAdmin(func(ctx context.Context, admin *kadm.Client, out io.Writer, args []string) error {
			raw, err := os.ReadFile(passwordFile)
			password := strings.TrimRight(string(raw), "\r\n")
			if err != nil || password == "" {
				return usageErrorf("--from-file gives no password: %w", cmp.Or(err, errors.New("the file is empty")))
			}
			// One request each, since Apache Kafka refuses two changes to a user at once.
			for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
				upsert := kadm.UpsertSCRAM{User: args[0], Mechanism: mechanism, Iterations: auth.Iterations, Password: password}
				if err := alteredUser(admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{upsert})); err != nil {
					return err
				}
			}
			_, err = fmt.Fprintf(out, "Set the password of %s.\n", printable(args[0]))
			return err
		}),
	}
	set.Flags().StringVar(&passwordFile, "from-file", "", "`file` with the new password; /dev/stdin will do")
	set.MarkFlagsOneRequired("from-file")

	cmd := &cobra.Command{Use: "user", Short: "List, add and delete the users that the cluster keeps"}
	cmd.AddCommand(set, &cobra.Command{
		Use: "list", Short: "List users", Example: "  weir cluster user list", Args: cobra.NoArgs,
		RunE: cluster.withAdmin(func(ctx context.Context, admin *kadm.Client, out io.Writer, _ []string) error {
			users, err := admin.DescribeUserSCRAMs(ctx)
			if err != nil {
				return err
			}
			table := newTable(out, "USER", "MECHANISM", "ITERATIONS")
			for _, user := range users.Sorted() {
				for _, credential := range user.CredInfos {
					table.row(user.User, credential.Mechanism, credential.Iterations)
				}
			}
			return table.flush()
		}),
	}, &cobra.Command{
		Use: "delete NAME", Short: "Delete a user; its ACLs stay", Example: "  weir cluster user delete checkout", Args: cobra.ExactArgs(1),
		RunE: cluster.withAdmin(func(ctx context.Context, admin *kadm.Client, out io.Writer, args []string) error {
			users, err := admin.DescribeUserSCRAMs(ctx, args[0])
			if err = cmp.Or(err, users.Error()); err != nil {
				return fmt.Errorf("user %q: %w", args[0], err)
			}
			for _, credential := range users[args[0]].CredInfos {
				if err := alteredUser(admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: args[0], Mechanism: credential.Mechanism}}, nil)); err != nil {
					return err
				}
			}
			_, err = fmt.Fprintf(out, "Deleted user %s.\n", printable(args[0]))
			return err
		}),
	})
	return cmd
}

func alteredUser(altered kadm.AlteredUserSCRAMs, err error) error {
	for _, user := range altered {
		if user.Err != nil {
			return fmt.Errorf("%s: %w", cmp.Or(user.ErrMessage, "refused"), user.Err)
		}
	}
	return err
}

// aclFlags describe the ACLs of one user: each operation on each resource.
type aclFlags struct {
	topics, groups, transactions, operations []string
	cluster, prefixed, deny                  bool
	host                                     string
}

func (f *aclFlags) command(cluster *clusterFlags, cmd *cobra.Command, run func(*operator, []kmsg.CreateACLsRequestCreation) error) *cobra.Command {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.operations, "operation", nil, "read, write, create, delete, alter, describe, describe-configs, alter-configs or all")
	flags.StringArrayVar(&f.topics, "topic", nil, "a topic, or * for all")
	flags.StringArrayVar(&f.groups, "group", nil, "a group, or * for all")
	flags.StringArrayVar(&f.transactions, "transactional-id", nil, "a transactional ID, or * for all")
	flags.BoolVar(&f.cluster, "cluster", false, "the cluster itself")
	flags.BoolVar(&f.prefixed, "prefixed", false, "the names are prefixes")
	flags.BoolVar(&f.deny, "deny", false, "deny, which wins over any permission")
	flags.StringVar(&f.host, "host", "*", "only from this IP address")
	cmd.MarkFlagsOneRequired("operation")
	cmd.MarkFlagsOneRequired("topic", "group", "transactional-id", "cluster")
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = cluster.operate(func(o *operator, args []string) error {
		acls, err := f.acls(args[0])
		if err != nil {
			return err
		}
		return run(o, acls)
	})
	return cmd
}

func (f *aclFlags) acls(user string) (acls []kmsg.CreateACLsRequestCreation, err error) {
	acl := kmsg.CreateACLsRequestCreation{Principal: "User:" + strings.TrimPrefix(user, "User:"), Host: f.host, PermissionType: kmsg.ACLPermissionTypeAllow}
	if f.deny {
		acl.PermissionType = kmsg.ACLPermissionTypeDeny
	}
	add := func(kind kmsg.ACLResourceType, prefixed bool, names ...string) {
		if acl.ResourceType, acl.ResourcePatternType = kind, kmsg.ACLResourcePatternTypeLiteral; prefixed {
			acl.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
		}
		for _, acl.ResourceName = range names {
			acls = append(acls, acl)
		}
	}
	for _, name := range f.operations {
		if acl.Operation, err = kmsg.ParseACLOperation(name); err != nil || acl.Operation == kmsg.ACLOperationAny {
			return nil, usageErrorf("%q is not an operation (see --help)", name)
		}
		add(kmsg.ACLResourceTypeTopic, f.prefixed, f.topics...)
		add(kmsg.ACLResourceTypeGroup, f.prefixed, f.groups...)
		add(kmsg.ACLResourceTypeTransactionalId, f.prefixed, f.transactions...)
		if f.cluster {
			add(kmsg.ACLResourceTypeCluster, false, "kafka-cluster")
		}
	}
	return acls, nil
}

func clusterACLCommand(cluster *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "acl", Short: "List, add and remove permissions"}
	cmd.AddCommand(
		&cobra.Command{Use: "list", Short: "List every ACL", Example: "  weir cluster acl list", Args: cobra.NoArgs, RunE: cluster.operate(listACLs)},
		new(aclFlags).command(cluster, &cobra.Command{
			Use: "add USER", Short: "Allow or deny operations to a user, or to * for all",
			Example: "  weir cluster acl add checkout --operation write --topic payments. --prefixed\n" +
				"  weir cluster acl add ledger --operation read --topic payments.cards --group ledger",
		}, addACLs),
		new(aclFlags).command(cluster, &cobra.Command{
			Use: "remove USER", Short: "Remove the ACLs that add made with the same flags",
			Example: "  weir cluster acl remove checkout --operation write --topic payments. --prefixed",
		}, removeACLs),
	)
	return cmd
}

func listACLs(o *operator, _ []string) error {
	answer, err := askCluster[*kmsg.DescribeACLsResponse](o, &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	if err != nil {
		return err
	}
	if err := verdict(answer.ErrorCode, answer.ErrorMessage); err != nil {
		return err
	}
	table := newTable(o.out, "RESOURCE", "NAME", "PATTERN", "PRINCIPAL", "HOST", "OPERATION", "PERMISSION")
	for _, r := range answer.Resources {
		for _, acl := range r.ACLs {
			table.row(r.ResourceType, r.ResourceName, r.ResourcePatternType, acl.Principal, acl.Host, acl.Operation, acl.PermissionType)
		}
	}
	return table.flush()
}

func addACLs(o *operator, acls []kmsg.CreateACLsRequestCreation) error {
	answer, err := askCluster[*kmsg.CreateACLsResponse](o, &kmsg.CreateACLsRequest{Creations: acls})
	if err != nil {
		return err
	}
	for _, result := range answer.Results {
		if err := verdict(result.ErrorCode, result.ErrorMessage); err != nil {
			return err
		}
	}
	o.say("Added %d ACLs.", len(acls))
	return nil
}

func removeACLs(o *operator, acls []kmsg.CreateACLsRequestCreation) error {
	request := kmsg.NewPtrDeleteACLsRequest()
	for _, acl := range acls {
		request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: acl.ResourceType, ResourceName: &acl.ResourceName, ResourcePatternType: acl.ResourcePatternType,
			Principal: &acl.Principal, Host: &acl.Host, Operation: acl.Operation, PermissionType: acl.PermissionType,
		})
	}
	answer, err := askCluster[*kmsg.DeleteACLsResponse](o, request)
	if err != nil {
		return err
	}
	removed := 0
	for _, result := range answer.Results {
		err = cmp.Or(err, verdict(result.ErrorCode, result.ErrorMessage))
		for _, match := range result.MatchingACLs {
			err, removed = cmp.Or(err, verdict(match.ErrorCode, match.ErrorMessage)), removed+1
		}
	}
	if err == nil && removed < len(acls) {
		err = fmt.Errorf("only %d of the %d ACLs existed and were removed: see 'weir cluster acl list'", removed, len(acls))
	}
	if err == nil {
		o.say("Removed %d ACLs.", removed)
	}
	return err
}
