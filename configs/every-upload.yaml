# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Send what another pipeline of this process publishes as one request every 30 seconds.
input:
  inproc: event-stream

output:
  scheduled:
    every: 30s
    output:
      http_client:
        url: ${API:http://localhost:8080}/api/ingest
        format: ndjson
        one_request: true
