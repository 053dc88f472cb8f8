package cli

import "github.com/spf13/cobra"

// commands lists the top-level commands. Help sorts them by name.
func commands() []*cobra.Command {
	return []*cobra.Command{
		// Servers.
		proxyCommand(),
		devCommand(),
		redirectCommand(),
		brokerCommand(),

		// The sidecar's tools.
		initCommand(),
		doctorCommand(),
		dlqCommand(),
		policyCommand(),

		// The cluster's tools.
		topicCommand(),
		clusterCommand(),
		groupCommand(),

		// Clients.
		produceCommand(),
		consumeCommand(),

		// The rest.
		versionCommand(),
	}
}
