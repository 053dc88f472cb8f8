//go:build bench

package bench

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/weirmq/weir/test/harness"
)

// TestSocketToFile sets Weir's brokers, with large batches, against the least that any broker must do with them.
func TestSocketToFile(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	c := weirContender()
	cluster := c.start(t, 3)
	var ceiling ceiling
	for range kafkaRounds {
		ceiling.measure(t)
		c.measureFlood(t, cluster, largeBatches)
	}
	rate := produceRate(largeBatches)
	compare(t, "CPU for three copies", "s/GB", "", series{"bare", ceiling.cpu}, series{"Weir's brokers", c.rounds[brokerCPU(rate, "")]})
	compare(t, rate.name, rate.unit, "", series{"bare, beside this client", ceiling.beside(c)}, series{"Weir", c.rounds[rate]})
	report(t, rate.name+": bare, with a client that costs nothing", spread(ceiling.rates, rate.unit), "")
}

// ceiling is what this machine's sockets and files allow, round by round.
type ceiling struct{ rates, cpu []float64 }

// beside returns the rates at which the bare work and the client that c measured would fill every core.
func (b *ceiling) beside(c *contender) (rates []float64) {
	client := quantile(c.rounds[clientCost(produceRate(largeBatches))], 0.5)
	for _, cpu := range b.cpu {
		rates = append(rates, 1e3*float64(runtime.NumCPU())/(cpu+client))
	}
	return rates
}

// measure has a flood's bytes go from sockets to three leaders' files, and by sendfile to two followers' files each.
// There is no protocol, checksum, index or acknowledgement. The senders' CPU is left out, being the client's.
func (b *ceiling) measure(t *testing.T) {
	const leaders, chunk = 3, 1 << 20
	const chunks = floodRecords * loadRecordBytes / chunk / leaders
	dir := t.TempDir()
	defer func() { storageMust(t, os.RemoveAll(dir)) }()
	touchPages(t)
	var work errgroup.Group
	store := func(from net.Conn, followers ...net.Conn) {
		file, err := os.CreateTemp(dir, "")
		storageMust(t, err)
		work.Go(func() error {
			defer file.Close()
			return copyChunks(from, file, chunks, chunk, followers)
		})
	}
	var sending [leaders]time.Duration
	cpu, began := clientCPU(t), time.Now()
	for i := range leaders {
		client, leader := socketPair(t)
		toFirst, first := socketPair(t)
		toSecond, second := socketPair(t)
		store(leader, toFirst, toSecond)
		store(first)
		store(second)
		work.Go(func() (err error) {
			sending[i], err = sendChunks(client, chunks, chunk)
			return err
		})
	}
	storageMust(t, work.Wait())
	took, cpu := time.Since(began), clientCPU(t)-cpu
	for _, own := range sending {
		cpu -= own
	}
	const bytes = leaders * chunks * chunk
	b.rates, b.cpu = append(b.rates, megabytesPerSecond(bytes, took)), append(b.cpu, cpu.Seconds()*1e9/bytes)
}

// sendChunks returns the CPU that it took.
func sendChunks(to net.Conn, chunks, size int) (time.Duration, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	for chunk := make([]byte, size); chunks > 0 && err == nil; chunks-- {
		_, err = to.Write(chunk)
	}
	err = errors.Join(err, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after))
	return time.Duration(after.Nano() - before.Nano()), err
}

func copyChunks(from net.Conn, file *os.File, chunks, size int, followers []net.Conn) error {
	chunk := make([]byte, size)
	for i := range int64(chunks) {
		if _, err := io.ReadFull(from, chunk); err != nil {
			return err
		}
		if _, err := file.WriteAt(chunk, i*int64(size)); err != nil {
			return err
		}
		for _, follower := range followers {
			if _, err := file.Seek(i*int64(size), io.SeekStart); err != nil {
				return err
			}
			if _, err := io.CopyN(follower, file, int64(size)); err != nil { // by sendfile
				return fmt.Errorf("sending to a follower: %w", err)
			}
		}
	}
	return nil
}

func socketPair(t *testing.T) (near, far net.Conn) {
	listener, err := net.Listen("tcp", harness.FreeAddr(t))
	storageMust(t, err)
	defer listener.Close()
	near, err = net.Dial("tcp", listener.Addr().String())
	storageMust(t, err)
	far, err = listener.Accept()
	storageMust(t, err)
	t.Cleanup(func() { _ = errors.Join(near.Close(), far.Close()) })
	return near, far
}
