# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Every hour, that hour's request rates at one point a minute: no gap and no overlap, even across a restart.
input:
  label: request_rates
  scheduled:
    every: 1h
    align: true
    delay: 1m # time for the last scrapes of the hour to arrive
    catch_up: all
    input:
      promql:
        url: ${PROMETHEUS_URL:http://localhost:9090}
        query: sum by (handler) (rate(prometheus_http_requests_total[5m]))
        step: 1m
pipeline:
  processors:
    - condition:
        all:
          - {field: value, op: ">", value: 0}
          - {field: handler, op: "!=", value: /metrics}
