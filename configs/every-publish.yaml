# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Fetch an API every ten minutes, and publish the results to the other pipelines of this process.
input:
  scheduled:
    every: 10min
    input:
      http_client:
        url: ${API:http://localhost:8080}/api/threats

output:
  inproc: threat-feed
