# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Read here, and count on another machine. Start `streamproc node hub --scheduler` first, and run from the top of the
# repository.
cluster:
  address: ${CLUSTER:127.0.0.1:8786}

input:
  file:
    paths: [configs/data/orders.jsonl]

pipeline:
  processors:
    - remote:
        worker: hub
        processors:
          - summarize:
              group_by: {status: this.status}
              aggregate: {orders: count()}
