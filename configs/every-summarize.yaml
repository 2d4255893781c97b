# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Count, every five minutes, what another pipeline of this process publishes.
input:
  inproc: event-stream

pipeline:
  processors:
    - scheduled:
        every: 5min
        processors:
          - summarize:
              aggregate:
                events: count(this.data)
