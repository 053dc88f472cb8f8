package upstream

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
)

func TestATopicIsOnDiskBeforeAnyCallerHearsOfIt(t *testing.T) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		t.Fatal(err)
	}
	defer fake.Close()
	dir := t.TempDir()
	cluster, err := New(Options{Seeds: fake.ListenAddrs(), DataDir: dir})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	for i := range 20 {
		name := fmt.Sprintf("topic-%02d", i)
		if err := fake.CreateTopic(name, 1, nil); err != nil {
			t.Fatal(err)
		}
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				_, err := cluster.Resolve(t.Context(), name, [16]byte{})
				if saved, _ := os.ReadFile(filepath.Join(dir, memoryFile)); err != nil || !bytes.Contains(saved, []byte(name)) {
					t.Errorf("%s was resolved with the error %v, and is not in the file", name, err)
				}
			})
		}
		callers.Wait()
	}
}
