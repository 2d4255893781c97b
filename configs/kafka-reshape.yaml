# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Reshape orders from one topic into another. What is not JSON goes to a third, unchanged, with the reason.
input:
  kafka_franz:
    seed_brokers: &brokers ["${KAFKA_BROKERS:localhost:9092}"]
    topics: [orders]
    consumer_group: reshape

pipeline:
  processors:
    - mapping: |
        root.id = this.id
        root.customer = this.customer.name
    - mutation: meta problem = if errored() { error() }

output:
  kafka_franz:
    seed_brokers: *brokers
    topic: ${! if errored() { "orders-unreadable" } else { "orders-short" } }
    key: ${! @kafka_key }
    metadata:
      include_prefixes: [problem]
