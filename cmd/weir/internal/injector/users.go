package injector

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weirmq/weir/internal/kafka/auth"
)

// serverTimeout is the most that a step of a pass waits for brokers or a Redis which are down. The next pass goes on from there.
const serverTimeout = 3 * time.Second

// makeUsers gives each namespace its users, at whichever of the two the chart runs.
func (in *injector) makeUsers(ctx context.Context, r *root, namespaces []string) error {
	at := func(server string, runs bool, makeUsers func(context.Context, *root, []string) error) error {
		if !runs || len(namespaces) == 0 {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, serverTimeout)
		defer cancel()
		err := once(&in.written, "users at "+server, fmt.Sprint(namespaces, string(r.seed), in.redisRun), func() error { return makeUsers(ctx, r, namespaces) })
		if err != nil {
			return fmt.Errorf("making users at %s: %w", server, err)
		}
		return nil
	}
	return errors.Join(at("Redis", in.Redis, in.makeRedisUsers), at("the brokers", in.Brokers, in.makeKafkaUsers))
}

func (r *root) clientTLS() *tls.Config {
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(r.authorities)
	return &tls.Config{RootCAs: authorities}
}

// makeKafkaUsers gives each namespace a SCRAM user.
func (in *injector) makeKafkaUsers(ctx context.Context, r *root, namespaces []string) error {
	kafka, err := kgo.NewClient(
		kgo.SeedBrokers(serviceHost("weir", in.Namespace)+":9092"), kgo.DialTLSConfig(r.clientTLS()),
		kgo.SASL(scram.Auth{User: "admin", Pass: string(r.password(brokersAdmin))}.AsSha256Mechanism()),
	)
	if err != nil {
		return err
	}
	defer kafka.Close()
	admin := kadm.NewClient(kafka)
	// This keeps users and ACLs to the administrator, even where the settings leave a resource without ACLs open.
	closed, err := admin.CreateACLs(ctx, kadm.NewACLs().Clusters().Allow("User:admin").AllowHosts().Operations(kadm.OpAll))
	if err != nil {
		return err
	}
	for _, result := range closed {
		if result.Err != nil && !errors.Is(result.Err, kerr.SecurityDisabled) {
			return fmt.Errorf("the ACL on the cluster: %w", result.Err)
		}
	}
	present, err := admin.DescribeUserSCRAMs(ctx)
	if err != nil {
		return err
	}
	// After a restart every password is set again, which must not keep a new namespace waiting.
	var missing, existing []string
	for _, namespace := range namespaces {
		if _, exists := present[userOf(namespace)]; exists {
			existing = append(existing, namespace)
		} else {
			missing = append(missing, namespace)
		}
	}
	for _, namespace := range append(missing, existing...) {
		user := kadm.UpsertSCRAM{User: userOf(namespace), Mechanism: kadm.ScramSha256, Iterations: auth.Iterations, Password: string(r.kafkaPassword(namespace))}
		if _, exists := present[user.User]; exists && in.kafkaPasswords[user.User] == user.Password {
			continue
		}
		altered, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{user})
		if err := errors.Join(err, altered.Error()); err != nil {
			return fmt.Errorf("the user %s: %w", user.User, err)
		}
		in.kafkaPasswords[user.User] = user.Password
	}
	return nil
}

// dialRedis returns a client of the chart's Redis, as its administrator.
func (in *injector) dialRedis(r *root) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: serviceHost("weir-redis", in.Namespace) + ":6379", TLSConfig: r.clientTLS(), Password: string(r.password(redisAdmin)),
		ContextTimeoutEnabled: true,
	})
}

// makeRedisUsers gives each namespace a user that reaches its own stores alone.
func (in *injector) makeRedisUsers(ctx context.Context, r *root, namespaces []string) error {
	store := in.dialRedis(r)
	defer store.Close()
	_, err := store.Pipelined(ctx, func(commands redis.Pipeliner) error {
		for _, namespace := range namespaces {
			// CONFIG GET shows the sidecar that Redis syncs. The default user's password is in the ACL file, which it does not show.
			commands.ACLSetUser(ctx, userOf(namespace), "reset", "on", ">"+string(r.redisPassword(namespace)),
				"~weir:{"+namespace+"}:*", "~weir:{"+namespace+".*",
				"+@hash", "+@sortedset", "+@connection", "-@dangerous", "+eval", "+evalsha", "+time", "+info", "+config|get")
		}
		commands.Do(ctx, "ACL", "SAVE")
		return nil
	})
	return err
}
