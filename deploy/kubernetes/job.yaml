# Append what has arrived in a topic to hourly files, and end once it has been quiet for ten seconds.
apiVersion: v1
kind: ConfigMap
metadata:
  name: archive
data:
  config.yaml: |
    input:
      read_until:
        idle_timeout: 10s
        input:
          kafka_franz:
            seed_brokers: ["${KAFKA_BROKERS}"]
            topics: [events]
            consumer_group: archive
    output:
      file:
        path: archive/${! @kafka_timestamp_unix.ts_format("2006-01-02T15", "UTC") }.jsonl
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: archive
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: archive
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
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
      volumes:
        - {name: config, configMap: {name: archive}}
        - {name: state, persistentVolumeClaim: {claimName: archive}}
        - {name: tmp, emptyDir: {}}
