# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# One message a second, numbered.
input:
  scheduled:
    every: 1s
    input:
      generate: {mapping: "root = {}", count: 1}

pipeline:
  processors:
    - enumerate: {}
