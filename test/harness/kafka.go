package harness

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaOptions shapes a cluster of Apache Kafka.
type KafkaOptions struct {
	Brokers int      // 1 by default
	Set     []string // name=value, for every broker; these override the harness's own
	// Protocol is that of the listener for clients, which is named CLIENT: PLAINTEXT by default.
	Protocol      string
	ClientOptions []kgo.Opt // TLS or SASL, for checking that a broker is ready
	// FullSpeed runs the JVM as Kafka's own scripts do, for benchmarks. The default starts sooner.
	FullSpeed bool
	JVM       []string // further options for the brokers' JVMs
}

var (
	quickJVM     = []string{"-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"}
	fullSpeedJVM = []string{"-Xms1g", "-Xmx1g", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"}
)

// needKafka returns the class path of Kafka's jars and the interop suite's Java programs.
func needKafka(t testing.TB) string {
	t.Helper()
	Need(t, "java")
	dir := Path(t, ".tools", "kafka")
	if _, err := os.Stat(filepath.Join(dir, ".installed")); err != nil {
		Unavailable(t, "Apache Kafka is not installed; run make interop-tools")
	}
	return filepath.Join(dir, "*") + string(os.PathListSeparator) + Path(t, ".tools", "java")
}

// Java returns the command that runs a main class from Kafka's jars.
func Java(t testing.TB, class string, args ...string) Command {
	t.Helper()
	return java(quickKafkaJVM(t), needKafka(t), class, args)
}

// Connect is [Java] with the jars of Connect and MirrorMaker.
func Connect(t testing.TB, class string, args ...string) Command {
	t.Helper()
	needKafka(t)
	return java(quickJVM, Path(t, ".tools", "connect", "*"), class, args)
}

// quickKafkaJVM adds the archive of Kafka's classes that test/interop/install.sh makes. Without it the JVM only starts slower.
func quickKafkaJVM(t testing.TB) []string {
	return slices.Concat(quickJVM, []string{"-XX:SharedArchiveFile=" + Path(t, ".tools", "classes", "kafka.jsa")})
}

func java(jvm []string, classPath, class string, args []string) Command {
	common := []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath, class}
	return Command{Name: class, Path: "java", Args: slices.Concat(jvm, common, args)}
}

// StartKafka starts Apache Kafka, each node both broker and controller, with IDs from 1.
func StartKafka(t testing.TB, options KafkaOptions) *Cluster {
	t.Helper()
	n := max(options.Brokers, 1)
	c := &Cluster{Kind: KindKafka, t: t, options: BrokerOptions{ClientOptions: options.ClientOptions}}
	var voters []string
	for id := range int32(n) {
		b := &Broker{ID: id + 1, Addr: FreeAddr(t), PeerAddr: FreeAddr(t), DataDir: filepath.Join(t.TempDir(), "data")}
		voters = append(voters, fmt.Sprintf("%d@%s", b.ID, b.PeerAddr))
		c.Brokers = append(c.Brokers, b)
	}
	jvm := quickKafkaJVM(t)
	if options.FullSpeed {
		jvm = fullSpeedJVM
	}
	for _, b := range c.Brokers {
		settings := append(kafkaSettings(b, FreeAddr(t), voters, cmp.Or(options.Protocol, "PLAINTEXT")), options.Set...)
		file := WriteFile(t, filepath.Join(filepath.Dir(b.DataDir), "server.properties"), strings.Join(settings, "\n"))
		MustRun(t, Java(t, "kafka.tools.StorageTool", "format", "--cluster-id", "d2Vpci10ZXN0LWNsdXN0ZQ", "--config", file))
		command := java(slices.Concat(jvm, options.JVM), needKafka(t), "kafka.Kafka", []string{file})
		command.Name = fmt.Sprintf("kafka %d", b.ID)
		b.Process = newProcess(t, command, func() error { return listsBrokers(b.Addr, 1, options.ClientOptions) })
	}
	c.Start()
	return c
}

func kafkaSettings(b *Broker, internalAddr string, voters []string, protocol string) []string {
	replicas := min(len(voters), 3)
	return []string{
		"process.roles=broker,controller",
		fmt.Sprintf("node.id=%d", b.ID),
		"log.dirs=" + b.DataDir,
		"controller.quorum.voters=" + strings.Join(voters, ","),
		fmt.Sprintf("listeners=CLIENT://%s,INTERNAL://%s,CONTROLLER://%s", b.Addr, internalAddr, b.PeerAddr),
		"listener.security.protocol.map=INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,CLIENT:" + protocol,
		"controller.listener.names=CONTROLLER",
		"inter.broker.listener.name=INTERNAL",
		"group.initial.rebalance.delay.ms=0",
		"offsets.topic.num.partitions=4",
		"transaction.state.log.num.partitions=4",
		"share.coordinator.state.topic.num.partitions=4",
		fmt.Sprintf("share.coordinator.state.topic.replication.factor=%d", replicas),
		fmt.Sprintf("share.coordinator.state.topic.min.isr=%d", replicas/2+1),
		fmt.Sprintf("default.replication.factor=%d", replicas),
		fmt.Sprintf("offsets.topic.replication.factor=%d", replicas),
		fmt.Sprintf("transaction.state.log.replication.factor=%d", replicas),
		fmt.Sprintf("min.insync.replicas=%d", replicas/2+1),
		fmt.Sprintf("transaction.state.log.min.isr=%d", replicas/2+1),
	}
}
