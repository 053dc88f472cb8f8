<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of Kroxylicious, which the benchmark runs beside the sidecar. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>com.github.weirmq</groupId>
  <artifactId>weir-bench</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.kroxylicious</groupId>
      <artifactId>kroxylicious-runtime</artifactId>
      <version>0.12.0</version>
    </dependency>
  </dependencies>
</project>
