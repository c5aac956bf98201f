<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>inferwire</groupId>
  <artifactId>provider</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.github</groupId>
      <artifactId>copilot-sdk-java</artifactId>
      <version>${sdk.version}</version>
    </dependency>
  </dependencies>
</project>
