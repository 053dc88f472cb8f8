// Package doctor checks what a sidecar with some configuration would meet.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/redis"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy"
)

// Verdict grades a Finding.
type Verdict = httpapi.Verdict

// The verdicts.
const (
	Fine    = httpapi.Fine
	Warning = httpapi.Warning // the sidecar works, and promises less than it could
	Failure = httpapi.Failure // the sidecar would not start, or would refuse writes
)

// Finding is the outcome of one check of a set-up.
type Finding httpapi.Finding

// Options say what the configuration does not.
type Options struct {
	// Timeout is what the store and the cluster each get to respond.
	Timeout time.Duration
	// Topics, Groups and TransactionalIDs are those that the sidecar's clients will use.
	Topics, Groups, TransactionalIDs []string
}

type doctor struct {
	Options
	running  bool // a sidecar with this configuration is
	vendor   vendor
	cfg      *config.Config
	log      *slog.Logger
	findings []Finding
}

// Examine checks what a sidecar with this configuration would meet. It changes nothing, and can run beside that sidecar.
func Examine(ctx context.Context, cfg *config.Config, options Options) []Finding {
	d := &doctor{Options: options, cfg: cfg, log: slog.New(slog.DiscardHandler)}
	set := d.policies()
	d.running = d.ports(ctx)
	d.dataDir()
	if cfg.Store.Redis != nil {
		d.redis(ctx)
	} else {
		d.storeKeys(ctx, nil)
	}
	if err := proxy.CheckDurability(cfg, set); err != nil {
		d.add(Failure, "store", "records would be stored in a pod's own folder", err.Error())
	}
	d.registry(ctx, set)
	d.credentials(proxy.CheckAdminAccess(cfg))
	for _, rule := range rulesOf(set) {
		if rule.Notify != nil && rule.Notify.SecretFile != "" {
			if _, err := auth.Secret(rule.Notify.SecretFile, nil); err != nil {
				d.credentials(fmt.Errorf("notify.secret_file of the rule at %s: %w", rule.Source(), err))
			}
		}
	}
	credentials, err := proxy.CheckCredentials(cfg)
	d.credentials(err)
	if err == nil {
		d.cluster(ctx, credentials, set)
	}
	if cfg.Upstream.Standby != nil {
		ctx, cancel := context.WithTimeout(ctx, d.Timeout)
		defer cancel()
		for _, f := range proxy.CheckFailover(ctx, cfg, set) {
			d.findings = append(d.findings, Finding(f))
		}
	}
	return d.findings
}

func (d *doctor) add(verdict Verdict, check, found, mend string) {
	d.findings = append(d.findings, Finding{verdict, check, found, mend})
}

func (d *doctor) credentials(err error) {
	if err != nil {
		d.add(Failure, "credentials", err.Error(), "correct that file, or its path in the configuration")
	}
}

func rulesOf(set *policy.Set) (rules []*policy.Rule) {
	for _, team := range set.Teams() {
		rules = append(rules, team.Rules...)
	}
	return rules
}

// policies returns the empty Set if they do not load.
func (d *doctor) policies() *policy.Set {
	set, err := policy.Load(d.cfg.Policies, policy.Options{Team: d.cfg.Team, SkipBroken: true})
	if err != nil {
		d.add(Failure, "policy", err.Error(), "correct those lines; 'weir policy check' needs no cluster")
		return new(policy.Set)
	}
	for _, warning := range set.Warnings() {
		d.add(Warning, "policy", warning.String(), "change that line")
	}
	if len(rulesOf(set))+len(set.Baselines()) == 0 {
		d.add(Warning, "policy", "there are no rules, so all traffic passes unchanged", "set policies to a folder with a team's file")
	} else {
		d.add(Fine, "policy", "the teams' files load", "")
	}
	return set
}

func (d *doctor) dataDir() {
	const mend = "set data_dir to a folder that this user may write"
	// The sidecar makes what is missing, so the nearest folder that exists decides.
	dir := d.cfg.DataDir
	info, err := os.Stat(dir)
	for errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		info, err = os.Stat(dir)
	}
	switch {
	case err != nil:
	case !info.IsDir():
		err = unix.ENOTDIR
	default:
		err = unix.Access(dir, unix.W_OK|unix.X_OK)
	}
	var free int64
	if err == nil {
		free, _, err = bolt.DiskSpace(dir)
	}
	found := fmt.Sprintf("%s is writable, with %d MiB free", d.cfg.DataDir, free>>20)
	switch {
	case err != nil:
		d.add(Failure, "store", fmt.Sprintf("cannot write to %s: %v", dir, err), mend)
	case d.cfg.Store.Redis == nil && free < d.cfg.Store.MaxBytes:
		d.add(Warning, "store", fmt.Sprintf("%s, less than store.max_bytes (%d MiB)", found, d.cfg.Store.MaxBytes>>20),
			"free some space, or lower store.max_bytes so that alerts on it come before the disk is full")
	default:
		d.add(Fine, "store", found, "")
	}
}

func (d *doctor) redis(ctx context.Context) {
	const mend = "start Redis, or correct store.redis"
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	shared, err := redis.Open(ctx, proxy.RedisSettings(d.cfg.Store), redis.Options{Logger: d.log})
	if err != nil {
		d.add(Failure, "redis", err.Error(), mend)
		return
	}
	defer shared.Close()
	d.storeKeys(ctx, shared)
	switch advice, risk := shared.Weaknesses(); {
	case risk != nil:
		d.add(Failure, "redis", "it would not keep records safely", risk.Error())
	case advice != "":
		d.add(Warning, "redis", "it is not set up as well as it could be", advice)
	default:
		d.add(Fine, "redis", "it syncs every write and evicts nothing", "")
	}
	usage, err := shared.Usage(ctx)
	found := fmt.Sprintf("namespace %s holds %d of %d MiB", d.cfg.Store.Namespace, usage.Used>>20, usage.Limit>>20)
	switch {
	case err != nil:
		d.add(Failure, "redis", err.Error(), mend)
	case usage.Used > usage.Limit/5*4:
		d.add(Warning, "redis", found, "replay or purge what 'weir dlq stats' shows, or raise store.max_bytes")
	default:
		d.add(Fine, "redis", found, "")
	}
}
