# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Pack orders into one .tar.gz for each country and batch. Run from the top of the repository.
input:
  batched:
    child:
      file:
        paths: [configs/data/orders.jsonl]
    policy:
      count: 1000
      period: 10s

pipeline:
  processors:
    - mutation: meta country = this.customer.country
    - group_by_value:
        value: ${! @country }
    - archive:
        format: tar
        path: ${! this.id }.json
    - compress:
        algorithm: gzip

output:
  file:
    path: out/${! @country }-${! uuid_v4() }.tar.gz
    codec: all-bytes
