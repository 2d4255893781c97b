# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Write the first ten orders into one file for each country.
input:
  read_until:
    max_messages: 10
    input:
      file:
        paths: [configs/data/*.jsonl]

output:
  file:
    path: ${OUT_DIR:out}/${! this.customer.country }.jsonl
