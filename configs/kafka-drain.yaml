# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Print what has arrived in a topic since the last run, then exit.
input:
  kafka:
    addresses: ["${KAFKA_BROKERS:localhost:9092}"]
    topics: ["${TOPIC:orders}"]
    consumer_group: drain
    transaction_isolation_level: read_committed
    stop_at_end: true

output:
  stdout: {}
