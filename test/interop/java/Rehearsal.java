import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;

import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Time;

/**
 * Rehearsal FOLDER: runs a broker and each kind of client once. install.sh archives the classes that this loads,
 * which about halves the start of every JVM in the tests.
 */
public class Rehearsal {
    public static void main(String[] args) throws Exception {
        // The broker's threads would keep a failed run alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        String bootstrap = startBroker(Path.of(args[0]));
        Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", bootstrap));
        admin.createTopics(List.of(new NewTopic("topic", 1, (short) 1))).all().get();
        produce(bootstrap);
        consume(bootstrap, "classic");
        consume(bootstrap, "consumer");
        System.exit(0);
    }

    static String startBroker(Path folder) throws IOException {
        String clients, controller;
        InetAddress loopback = InetAddress.getByName("127.0.0.1");
        try (var first = new ServerSocket(0, 1, loopback); var second = new ServerSocket(0, 1, loopback)) {
            clients = "127.0.0.1:" + first.getLocalPort();
            controller = "127.0.0.1:" + second.getLocalPort();
        }
        Properties settings = new Properties();
        settings.putAll(Map.of(
            "process.roles", "broker,controller",
            "node.id", "1",
            "log.dirs", folder.resolve("data").toString(),
            "controller.quorum.voters", "1@" + controller,
            "listeners", "PLAINTEXT://" + clients + ",CONTROLLER://" + controller,
            "controller.listener.names", "CONTROLLER",
            "group.initial.rebalance.delay.ms", "0",
            "offsets.topic.num.partitions", "1",
            "offsets.topic.replication.factor", "1"));
        Path file = folder.resolve("server.properties");
        try (var out = Files.newOutputStream(file)) {
            settings.store(out, null);
        }
        StorageTool.execute(new String[] {"format", "--cluster-id", "d2Vpci10ZXN0LWNsdXN0ZQ", "--config", file.toString()}, System.out);
        new KafkaRaftServer(KafkaConfig.fromProps(settings), Time.SYSTEM).startup();
        return clients;
    }

    static void produce(String bootstrap) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>("topic", "key", "value")).get();
        }
    }

    static void consume(String bootstrap, String protocol) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", bootstrap, "group.id", protocol, "group.protocol", protocol, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("topic"));
            consumer.poll(Duration.ofMinutes(1));
            consumer.commitSync();
        }
    }
}
