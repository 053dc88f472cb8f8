import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * FragileWorker BOOTSTRAP TOPIC GROUP is a member of a share group that allows two deliveries. It rejects the value
 * "invalid", and releases "flaky" and "fatal" once. The second time it accepts "flaky", and halts with status 3 at "fatal".
 */
public final class FragileWorker {
    public static void main(String[] args) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "group.id", args[2], "share.acknowledgement.mode", "explicit");
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var first = record.deliveryCount().orElseThrow() == 1;
                    if (record.value().equals("fatal") && !first) {
                        consumer.commitSync();
                        Runtime.getRuntime().halt(3);
                    }
                    consumer.acknowledge(record, switch (record.value()) {
                        case "invalid" -> AcknowledgeType.REJECT;
                        case "flaky", "fatal" -> first ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
                        default -> AcknowledgeType.ACCEPT;
                    });
                }
                consumer.commitSync();
            }
        }
    }
}
