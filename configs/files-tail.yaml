# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Print the errors in a folder of logs as they are written. The next run goes on where this one stopped.
input:
  file_tail:
    path: ${LOG_DIR:logs}/*.log
    poll_interval: 200ms

pipeline:
  processors:
    - mapping: |
        root = if content().string().contains("ERROR") {
          {"file": @file_tail_path, "line": content().string()}
        } else {
          deleted()
        }

output:
  stdout: {}
