# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Every hour, replace the table "services" with a snapshot of the past day, for the lookup processor to join on.
input:
  label: service_snapshot
  scheduled:
    cron: "@hourly"
    period: 24h
    catch_up: latest
    input:
      query:
        sql: |
          SELECT service, count(*) AS requests, median(ms) AS usual_ms, max(_timestamp) AS last_seen
          FROM logs
          WHERE service IS NOT NULL
          GROUP BY service

output:
  table:
    name: services
    mode: replace
