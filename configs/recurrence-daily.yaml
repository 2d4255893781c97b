# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# First at the start, then every day at 14:00. The start's own day has no second run.
input:
  scheduled:
    recurrence:
      start: 2027-01-15T09:00
      repeat: daily
      at: "14:00"
    input:
      generate: {mapping: root.due = @schedule_time, count: 1}
