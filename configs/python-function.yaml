# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# A function in order_lines.py, beside this file, turns each order into a message per item.
input:
  file:
    paths: [configs/data/orders.jsonl]

pipeline:
  processors:
    - python:
        function: order_lines:split
