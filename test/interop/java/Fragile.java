import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Fragile BOOTSTRAP TOPIC GROUP POISON LAST prints each value and commits after each poll. It halts with status 3 at
 * the value POISON, and ends after the value LAST. It is a static member, so that a restart need not wait.
 */
public final class Fragile {
    public static void main(String[] args) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "group.id", args[2], "group.instance.id", "only",
            "auto.offset.reset", "earliest", "enable.auto.commit", "false");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            for (var done = false; !done; consumer.commitSync()) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    if (record.value().equals(args[3])) {
                        Runtime.getRuntime().halt(3);
                    }
                    System.out.println(record.value());
                    done |= record.value().equals(args[4]);
                }
            }
        }
    }
}
