import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.FileReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.StringReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Drives the Java client with its defaults. program_test.go describes the commands.
 * CLIENT_PROPERTIES may name a file of more settings, such as TLS and SASL.
 */
public final class WithJava {
    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "produce" -> produce(args[1], args[2]);
            case "offer" -> offer();
            case "follow" -> follow(args[1], args[2], args[3], args[4], args[5]);
            case "transact" -> transact(args[1], args[2]);
            default -> consume(args[1], args[2], args[3], Integer.parseInt(args[4]), args[5]);
        }
    }

    private static Properties settings(String bootstrap) throws IOException {
        var settings = new Properties();
        settings.put("bootstrap.servers", bootstrap);
        var file = System.getenv("CLIENT_PROPERTIES");
        if (file != null) {
            try (var reader = new FileReader(file, UTF_8)) {
                settings.load(reader);
            }
        }
        return settings;
    }

    private static void produce(String bootstrap, String topic) throws Exception {
        Map<String, KafkaProducer<String, String>> producers = new HashMap<>();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var words = List.of(line.split(" "));
            var settings = settings(bootstrap);
            settings.put("compression.type", words.get(0));
            var producer = producers.computeIfAbsent(
                words.get(0), codec -> new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer()));
            List<Future<RecordMetadata>> sends = new ArrayList<>();
            for (var word : words.subList(1, words.size())) {
                var fields = word.split(":");
                var record = new ProducerRecord<>(topic, decode(fields[0]), decode(fields[1]));
                record.headers().add("origin", "interop".getBytes(UTF_8));
                sends.add(producer.send(record));
            }
            for (var send : sends) {
                send.get();
            }
            System.out.println("sent");
        }
        producers.values().forEach(KafkaProducer::close);
    }

    private static void offer() throws IOException {
        Map<String, Executor> threads = new HashMap<>();
        Map<String, KafkaProducer<String, String>> producers = new HashMap<>();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var words = List.of(line.split(" "));
            var topic = words.get(1);
            var settings = settings(words.get(0));
            settings.load(new StringReader(words.get(2).replace(',', '\n')));
            var producer = producers.computeIfAbsent(
                topic, key -> new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer()));
            for (var value : words.subList(3, words.size())) {
                // A send blocks while its producer has no metadata, which must not hold up the others.
                threads.computeIfAbsent(topic, key -> Executors.newSingleThreadExecutor()).execute(() -> producer.send(
                    new ProducerRecord<>(topic, value),
                    (metadata, error) -> System.out.println(topic + " " + value + (error == null ? " ok" : " failed " + error))));
            }
        }
    }

    private static void consume(String bootstrap, String topic, String group, int count, String protocol) throws IOException {
        var settings = settings(bootstrap);
        settings.putAll(Map.of("group.id", group, "group.protocol", protocol, "auto.offset.reset", "earliest"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var headers = new StringJoiner(",");
                    record.headers().forEach(header -> headers.add(header.key() + "=" + new String(header.value(), UTF_8)));
                    System.out.println(encode(record.key()) + ":" + encode(record.value()) + " " + headers);
                    count--;
                }
            }
            consumer.commitSync();
        }
    }

    private static void follow(String bootstrap, String topic, String group, String protocol, String instance) throws IOException {
        var settings = settings(bootstrap);
        settings.putAll(Map.of("group.id", group, "group.protocol", protocol));
        if (!instance.isEmpty()) {
            settings.put("group.instance.id", instance);
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (true) {
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> System.out.println(record.key()));
            }
        }
    }

    private static void transact(String bootstrap, String topic) throws IOException {
        var settings = settings(bootstrap);
        settings.put("transactional.id", topic);
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            for (String line; (line = input.readLine()) != null; ) {
                try {
                    switch (line) {
                        case "begin" -> producer.beginTransaction();
                        case "commit" -> producer.commitTransaction();
                        default -> {
                            producer.send(new ProducerRecord<>(topic, line));
                            producer.flush();
                        }
                    }
                } catch (KafkaException e) {
                    producer.abortTransaction();
                    System.out.println("aborted");
                }
                System.out.println("done");
            }
        }
    }

    private static String decode(String field) {
        return field.equals("NULL") ? null : field;
    }

    private static String encode(String field) {
        return Objects.requireNonNullElse(field, "NULL");
    }
}
