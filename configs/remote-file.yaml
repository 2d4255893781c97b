# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Read a file on another machine, and filter it there. Start `streamproc node hub --scheduler` at the top of the
# repository first.
cluster:
  address: ${CLUSTER:127.0.0.1:8786}

input:
  remote:
    worker: hub
    input:
      file:
        paths: [configs/data/orders.jsonl]
      processors:
        - mapping: root = if this.status == "cancelled" { this.id } else { deleted() }
