import io.kroxylicious.proxy.KafkaProxy;
import io.kroxylicious.proxy.config.ConfigParser;
import io.kroxylicious.proxy.internal.config.Features;

/** Runs Kroxylicious, whose runtime has no main method, with the YAML configuration in its one argument. */
public class Launch {
    public static void main(String[] args) throws Exception {
        var parser = new ConfigParser();
        new KafkaProxy(parser, parser.parseConfiguration(args[0]), Features.defaultFeatures()).startup().block();
    }
}
