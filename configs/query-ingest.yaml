# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Store events in the stream "logs", and answer each sender once its events are on disk:
#   curl -d '{"service": "shop", "level": "error", "ms": 120}' http://127.0.0.1:4195/logs
#   streamproc query 'SELECT * FROM logs'
input:
  http_server:
    address: ${ADDRESS:127.0.0.1:4195}
    path: /logs

output:
  stream:
    name: logs # an event's time is its field _timestamp, or else the time of arrival
