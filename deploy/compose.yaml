# One Kafka broker without TLS or logins, and streamproc writing to it: see docs/deploying.md.
name: streamproc

services:
  streamproc:
    build: ..
    init: true
    restart: unless-stopped
    # Longer than shutdown_timeout, which is 20s.
    stop_grace_period: 30s
    environment:
      KAFKA_BROKERS: kafka:9092
    ports: ["127.0.0.1:4195:4195"]
    volumes:
      - ./pipeline.yaml:/etc/streamproc/config.yaml:ro
      - state:/var/lib/streamproc
    depends_on:
      kafka: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

volumes:
  state:
  kafka:
