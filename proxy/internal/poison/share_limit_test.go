package poison

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

func TestABrokerThatIsLeftTellsTheDeliveryLimit(t *testing.T) {
	fake := kfake.MustCluster(kfake.NumBrokers(2))
	defer fake.Close()
	fake.ControlKey(kmsg.DescribeConfigs.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
		resp.Resources = make([]kmsg.DescribeConfigsResponseResource, 1)
		if req.(*kmsg.DescribeConfigsRequest).Resources[0].ResourceType == kmsg.ConfigResourceTypeBroker {
			resp.Resources[0].Configs = []kmsg.DescribeConfigsResponseResourceConfig{{Name: "group.share.delivery.count.limit", Value: new("3")}}
		}
		return resp, nil, true
	})
	cluster, err := upstream.New(upstream.Options{Seeds: fake.ListenAddrs()[1:]})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	_, before := cluster.Metadata(t.Context(), &kmsg.MetadataRequest{})
	removal := fake.RemoveNode(0)
	_, after := cluster.Metadata(t.Context(), &kmsg.MetadataRequest{})
	if err := errors.Join(before, removal, after); err != nil {
		t.Fatal(err)
	}
	if limit := askDeliveryLimit(t.Context(), cluster, "mailers"); limit != 3 {
		t.Errorf("the limit is %d, with the brokers %+v", limit, cluster.Brokers())
	}
}
