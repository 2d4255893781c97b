# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Every five minutes, sum up the stream "logs", and keep a stream of its own for each service that had errors:
#   streamproc query 'SELECT * FROM errors_shop_5m'
input:
  label: error_rollup
  scheduled:
    every: 5m
    align: true
    delay: 1m # time for late events to arrive
    catch_up: all
    input:
      query:
        # The query sees only the events of its window.
        sql: |
          SELECT $window_start AS _timestamp,
                 service,
                 count(*) AS requests,
                 count(*) FILTER (level = 'error') AS errors,
                 max(ms) AS slowest_ms
          FROM logs
          GROUP BY service

pipeline:
  processors:
    - condition:
        all:
          - {field: errors, op: ">", value: 0}
          - {field: service, op: "!=", value: null}
          - {field: service, op: "!=", value: ""}
    - mutation: |
        root.error_rate = this.errors / this.requests
        root.severity = if this.errors * 2 >= this.requests { "page" } else { "ticket" }

output:
  stream:
    name: errors_{service}_5m
