# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Convert payments to euros. A line that cannot be converted goes to out/failed.jsonl with the reason.
#   echo '{"id":1,"cents":250,"currency":"USD"}' | streamproc -c configs/errors-dead-letter.yaml
input:
  stdin: {}

pipeline:
  processors:
    - try:
        - label: parse
          mapping: |
            root = this
            root.amount = this.cents / 100
        - switch:
            - check: this.currency == "EUR"
              processors:
                - mutation: root.euros = this.amount
            - check: this.currency == "USD"
              processors:
                - mutation: root.euros = this.amount * 0.9
            - processors:
                - label: convert
                  mapping: root = throw("no rate for this currency")
    - catch:
        - mapping: |
            meta failed = true
            root = {"line": content().string(), "step": error_source_label(), "reason": error()}

output:
  switch:
    cases:
      - check: '@failed == true'
        output:
          file: {path: out/failed.jsonl}
      - output:
          stdout: {}
