package cli

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/cmd/weir/internal/inject"
	"github.com/weirmq/weir/cmd/weir/internal/injector"
)

func kubernetesCommands() []*cobra.Command {
	return []*cobra.Command{injectCommand(), injectorCommand(), probeCommand()}
}

func registerSidecarFlags(cmd *cobra.Command, options *inject.Options) {
	defaults := inject.DefaultOptions()
	cmd.Flags().StringVar(&options.Image, "image", defaults.Image, "the sidecar's image")
	cmd.Flags().StringVar(&options.RedirectImage, "redirect-image", defaults.RedirectImage, "the image that sets up redirection")
	cmd.Flags().StringVar(&options.Resources, "resources", defaults.Resources, "the sidecar's requests and limits, as `JSON`")
}

func injectCommand() *cobra.Command {
	var options inject.Options
	cmd := &cobra.Command{
		Use:   "inject FILE",
		Short: "Add the sidecar to the workloads of a Kubernetes manifest",
		Long: "Print FILE, or standard input for -, with the sidecar in every pod, as the chart's webhook would add it.\n" +
			"A pod that has it already, or has the label weir-inject: 'false', stays as it is.",
		Example: "  weir inject deployment.yaml --image registry.example.com/weir:1.2.0 | kubectl apply -f -",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := options.Check(); err != nil {
				return ui.UsageError{Err: err}
			}
			in, name := cmd.InOrStdin(), "standard input"
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return ui.UsageError{Err: err}
				}
				defer file.Close()
				in, name = file, args[0]
			}
			injected, err := inject.Manifest(in, options)
			if err != nil {
				return ui.Usagef("%s: %w", name, err)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), injected)
			return err
		},
	}
	registerSidecarFlags(cmd, &options)
	return cmd
}

func injectorCommand() *cobra.Command {
	var cfg injector.Config
	cmd := &cobra.Command{
		Use:   "injector",
		Short: "Run the Helm chart's admission webhook, and keep its Secrets",
		Long: "Add the sidecar to pods with the label weir-inject, and give their namespaces the policy, keys and users\n" +
			"that it needs. The Helm chart runs this in a pod, with the permissions that it takes.",
		Example: "  weir injector --namespace weir --listen 0.0.0.0:9443 --namespaces 'shop-*' --brokers --redis",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := cfg.Check(); err != nil {
				return ui.UsageError{Err: err}
			}
			cfg.Logger, err = ui.NewLogger(cmd)
			if err != nil {
				return err
			}
			return injector.Run(cmd.Context(), cfg)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Namespace, "namespace", "weir", "the chart's namespace")
	flags.StringVar(&cfg.Listen, "listen", "127.0.0.1:9443", "host:port for the webhook, /healthz and /readyz, over TLS")
	flags.StringVar(&cfg.Metrics, "metrics", "", "host:port for /metrics (default: none)")
	flags.StringSliceVar(&cfg.Namespaces, "namespaces", nil, "globs for the namespaces that get sidecars (default: none)")
	flags.StringVar(&cfg.Policies, "policies", "weir-injector-policies", "the ConfigMap with the teams' files")
	flags.StringVar(&cfg.SharedSecret, "shared-secret", "", "a Secret whose files every sidecar gets")
	flags.BoolVar(&cfg.Brokers, "brokers", false, "give each namespace a user at the chart's brokers")
	flags.BoolVar(&cfg.Redis, "redis", false, "give each namespace a user in the chart's Redis")
	registerSidecarFlags(cmd, &cfg.Sidecar)
	return cmd
}

func probeCommand() *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use:     "probe URL",
		Short:   "Exit with 0 if a health endpoint responds with 200",
		Long:    "Ask a URL, for up to 5 s. It is for a container's probes and hooks, since the image has no other program.",
		Example: "  weir probe http://127.0.0.1:9645/readyz",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := http.NewRequestWithContext(cmd.Context(), http.MethodGet, args[0], nil)
			if err != nil {
				return ui.UsageError{Err: err}
			}
			for deadline := time.Now().Add(wait); ; {
				err := probe(request)
				if err == nil || !time.Now().Before(deadline) {
					return err
				}
				select {
				case <-cmd.Context().Done():
					return err
				case <-time.After(time.Second):
				}
			}
		},
	}
	cmd.Flags().DurationVar(&wait, "wait", 0, "ask again each second, for this long")
	return cmd
}

func probe(request *http.Request) error {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10)) // the status says enough without it
		return fmt.Errorf("%s: %s", response.Status, reason)
	}
	return nil
}
