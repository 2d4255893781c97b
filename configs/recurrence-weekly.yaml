# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# First at the start, a Monday, then on Wednesdays and Fridays: ten runs in all.
input:
  scheduled:
    recurrence:
      start: 2027-01-04T09:00
      repeat: weekly
      weekdays: [wed, fri]
      end_after: 10
    input:
      generate: {mapping: root.due = @schedule_time, count: 1}
