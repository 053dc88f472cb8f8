//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const (
	kafkaRounds = 3
	offeredFor  = 1500 * time.Millisecond
)

var (
	smallBatches = batchLimit{"16 kB batches", 16 << 10} // the Java client's default
	largeBatches = batchLimit{"1 MB batches", 1_000_012} // franz-go's
	batchLimits  = []batchLimit{smallBatches, largeBatches}
)

type batchLimit struct {
	name  string
	bytes int32
}

// brokerMeasure is one line of the comparison.
type brokerMeasure struct{ name, unit, target string }

// contender is one kind of broker, and what it measured.
type contender struct {
	name   string
	warmUp time.Duration
	start  func(t *testing.T, brokers int) *harness.Cluster

	measures []brokerMeasure
	rounds   map[brokerMeasure][]float64
}

func (c *contender) note(m brokerMeasure, value float64) {
	if c.rounds[m] == nil {
		c.measures = append(c.measures, m)
	}
	c.rounds[m] = append(c.rounds[m], value)
}

func weirContender() *contender {
	return &contender{name: "Weir", rounds: map[brokerMeasure][]float64{}, start: func(t *testing.T, brokers int) *harness.Cluster {
		return harness.StartBrokers(t, brokers, harness.BrokerOptions{})
	}}
}

// kafkaContender warms up for WEIR_BENCH_WARM_UP. The table shows how much its JVM still compiles after that.
func kafkaContender(t *testing.T) *contender {
	warmUp, err := time.ParseDuration(cmp.Or(os.Getenv("WEIR_BENCH_WARM_UP"), "100s"))
	if err != nil {
		t.Fatalf("WEIR_BENCH_WARM_UP must be a duration such as 5m: %v", err)
	}
	return &contender{name: "Kafka", warmUp: warmUp, rounds: map[brokerMeasure][]float64{}, start: func(t *testing.T, brokers int) *harness.Cluster {
		// These two only make it delete a topic's files as soon as Weir does.
		set := []string{"log.segment.delete.delay.ms=200", "log.initial.task.delay.ms=200"}
		return harness.StartKafka(t, harness.KafkaOptions{Brokers: brokers, FullSpeed: true, Set: set})
	}}
}

// TestBrokers sets three Weir brokers against three of Apache Kafka, with one client: three replicas, two of them
// in sync at least, acks=all, idempotence, no flushing, no compression. One cluster is gone before the other starts,
// since an idle one would take CPU and a frozen one would hold elections.
func TestBrokers(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // the client's collector would otherwise set the tail latency
	contenders := []*contender{weirContender()}
	_, noJava := exec.LookPath("java")
	if _, noJars := os.Stat(harness.Path(t, ".tools", "kafka", ".installed")); noJava == nil && noJars == nil {
		contenders = slices.Insert(contenders, 0, kafkaContender(t))
	} else {
		report(t, "Apache Kafka", "not measured: it needs Java and Maven", "")
	}
	offered := map[batchLimit]float64{} // the first contender sets them
	for _, c := range contenders {
		t.Run(c.name+" under load", func(t *testing.T) {
			cluster := c.start(t, 3)
			c.measureLoad(t, cluster, offered)
			for _, pause := range failoverPauses(t, cluster, syscall.SIGKILL) {
				c.note(brokerMeasure{"writes resume after a leader's kill -9", "ms", "at most 0.33 times"}, pause)
			}
		})
		t.Run(c.name+" starting", c.measureStart)
	}
	contenders = slices.DeleteFunc(contenders, func(c *contender) bool { return c.measures == nil }) // RUN left it out
	if t.Failed() || len(contenders) == 0 {
		return
	}
	for _, m := range contenders[0].measures {
		var paths []series
		for _, c := range contenders {
			if rounds := c.rounds[m]; rounds != nil {
				paths = append(paths, series{c.name, rounds})
			}
		}
		compare(t, m.name, m.unit, m.target, paths[0], paths[1:]...)
	}
	if first, rate := contenders[0], produceRate(largeBatches); first.rounds[rate] != nil {
		var bare ceiling
		for range kafkaRounds {
			bare.measure(t)
		}
		compare(t, "the limit of sockets and files, "+largeBatches.name, rate.unit, "", series{first.name, first.rounds[rate]},
			series{"bare, beside this client", bare.beside(contenders[len(contenders)-1])})
	}
}

func (c *contender) measureLoad(t *testing.T, cluster *harness.Cluster, offered map[batchLimit]float64) {
	c.warm(t, cluster)
	compiling, working := compilerCPU(t, cluster), clusterCPU(cluster)
	for range kafkaRounds {
		for _, limit := range batchLimits {
			c.measureFlood(t, cluster, limit)
		}
	}
	for range kafkaRounds {
		for _, limit := range batchLimits {
			top := quantile(c.rounds[produceRate(limit)], 0.5) * 1e6 / loadRecordBytes
			offered[limit] = cmp.Or(offered[limit], top/2)
			c.measureDelay(t, cluster, limit, offered[limit])
		}
	}
	if cluster.Kind == harness.KindKafka {
		share := (compilerCPU(t, cluster) - compiling).Seconds() / (clusterCPU(cluster) - working).Seconds()
		report(t, "the JIT compiler's share of Kafka's CPU, after its warm-up", fmt.Sprintf("%.0f%%", 100*share), "")
	}
	for _, b := range cluster.Brokers {
		c.note(brokerMeasure{"peak resident memory of a broker", "MiB", "at most 0.2 times"}, float64(b.Usage().PeakResident)/(1<<20))
	}
}

// warm runs the rounds without counting them. The JVM compiles what has been called often, so most of the time goes
// to small batches.
func (c *contender) warm(t *testing.T, cluster *harness.Cluster) {
	const passes = 4
	for range passes {
		for _, limit := range batchLimits {
			l, began := newLoad(t, cluster, limit.bytes), time.Now()
			for again := true; again; again = limit == smallBatches && time.Since(began) < c.warmUp/passes {
				produce, _ := l.flood()
				l.offer(produce.recordsPerSecond()/2, offeredFor/3)
				t.Logf("warming up, %s: %.0f MB/s", limit.name, produce.recordsPerSecond()*loadRecordBytes/1e6)
			}
			l.close()
		}
		if c.warmUp == 0 {
			return
		}
	}
}

func produceRate(limit batchLimit) brokerMeasure {
	target := map[batchLimit]string{smallBatches: "at least 4 times", largeBatches: "at least 3 times"}[limit]
	return brokerMeasure{"produce, " + limit.name, "MB/s", target}
}

func brokerCPU(rate brokerMeasure, target string) brokerMeasure {
	return brokerMeasure{rate.name + ", CPU of the brokers", "s/GB", target}
}

func clientCost(rate brokerMeasure) brokerMeasure {
	return brokerMeasure{rate.name + ", CPU of the client", "s/GB", ""}
}

func (c *contender) measureFlood(t *testing.T, cluster *harness.Cluster, limit batchLimit) {
	l := newLoad(t, cluster, limit.bytes)
	defer l.close()
	touchPages(t)
	produce, consume := l.flood()
	note := func(rate brokerMeasure, cost loadCost, cpuTarget string) {
		c.note(rate, cost.recordsPerSecond()*loadRecordBytes/1e6)
		c.note(brokerCPU(rate, cpuTarget), cost.perGigabyte(cost.brokers))
		c.note(clientCost(rate), cost.perGigabyte(cost.client))
	}
	note(produceRate(limit), produce, "")
	if limit == largeBatches { // the other flood leaves too little to time
		note(brokerMeasure{"consume", "MB/s", "at least 1 times"}, consume, "below 1 times")
	}
}

func (c *contender) measureDelay(t *testing.T, cluster *harness.Cluster, limit batchLimit, perSecond float64) {
	l := newLoad(t, cluster, limit.bytes)
	defer l.close()
	// No touchPages here: the host stops the machine while it takes back the pages that stay unused.
	delays := l.offer(perSecond, offeredFor)
	name := fmt.Sprintf("produce to consume at %.0f MB/s, %s, ", perSecond*loadRecordBytes/1e6, limit.name)
	c.note(brokerMeasure{name + "median", "ms", ""}, quantile(delays, 0.5).Seconds()*1e3)
	c.note(brokerMeasure{name + "99th percentile", "ms", "at most 0.5 times"}, quantile(delays, 0.99).Seconds()*1e3)
}

// measureStart times a lone broker after a clean stop. After a kill, Kafka would first wait out its old session.
func (c *contender) measureStart(t *testing.T) {
	const rounds = 3
	cluster := c.start(t, 1)
	broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 1)
	for range rounds {
		broker.Terminate()
		began := time.Now()
		broker.Restart()
		client := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
		writeToEach(t, client, topic, 1)
		c.note(brokerMeasure{"start to first write", "ms", "at most 0.2 times"}, time.Since(began).Seconds()*1e3)
		client.Close()
	}
	if held := len(harness.ReadTopic(t, cluster, topic)); held != rounds {
		t.Fatalf("the topic holds %d of %d records", held, rounds)
	}
}

// compilerCPU adds up the threads that the JVM calls C1 CompilerThread and C2 CompilerThread.
func compilerCPU(t *testing.T, cluster *harness.Cluster) (total time.Duration) {
	for _, b := range cluster.Brokers {
		threads, err := procfs.AllThreads(b.Pid())
		storageMust(t, err)
		for _, thread := range threads {
			if stat, err := thread.Stat(); err == nil && strings.Contains(stat.Comm, "Compiler") {
				total += time.Duration(stat.CPUTime() * float64(time.Second))
			}
		}
	}
	return total
}
