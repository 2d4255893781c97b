# Reshape one topic into another, without end. The replicas share its partitions.
apiVersion: v1
kind: ConfigMap
metadata:
  name: reshape
data:
  config.yaml: |
    input:
      kafka_franz:
        seed_brokers: ["${KAFKA_BROKERS}"]
        topics: [events]
        consumer_group: reshape
    pipeline:
      processors:
        - mapping: |
            root = this
            root.partition = @kafka_partition
    output:
      kafka_franz:
        seed_brokers: ["${KAFKA_BROKERS}"]
        topic: ${! if errored() { "events-unreadable" } else { "events-reshaped" } }
        key: ${! @kafka_key }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reshape
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: reshape}
  template:
    metadata:
      labels: {app.kubernetes.io/name: reshape}
    spec:
      automountServiceAccountToken: false
      # Longer than shutdown_timeout, which is 20s.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamproc
          image: streamproc  # Replace with the name that you pushed it under.
          imagePullPolicy: IfNotPresent
          env:
            - {name: KAFKA_BROKERS, value: "kafka:9092"}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/streamproc, readOnly: true}
            - {name: state, mountPath: /var/lib/streamproc}
            - {name: tmp, mountPath: /tmp}
          ports:
            - {name: http, containerPort: 4195}
          startupProbe:
            httpGet: {path: /ping, port: http}
            periodSeconds: 2
            failureThreshold: 30
          # Not /ready: a restart does not bring a broker back.
          livenessProbe:
            httpGet: {path: /ping, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 5
      volumes:
        - {name: config, configMap: {name: reshape}}
        # Kafka holds this pipeline's position. One that saves state needs a volume that outlasts the pod.
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
