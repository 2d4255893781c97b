# yaml-language-server: $schema=../config-schema/with-plugins.schema.json
# Needs: --plugins plugins/redact.py
input:
  file:
    paths: [configs/data/orders.jsonl]

pipeline:
  processors:
    - redact:
        fields: [email]
