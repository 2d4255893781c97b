# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# A few lines of Python in the config: the median price in each order.
input:
  file:
    paths: [configs/data/orders.jsonl]

pipeline:
  processors:
    - python:
        imports: [statistics]
        script: |
          prices = [item["cents"] for item in this["items"]]
          root = {"order": this["id"], "median_cents": statistics.median(prices)}
