# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# What compose.yaml runs. A POST to /post is answered once its body is in the topic.
input:
  http_server: {path: /post}

output:
  kafka_franz:
    seed_brokers: ["${KAFKA_BROKERS}"]
    topic: events
