# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Turn a web server's access log into JSON: streamproc -c configs/formats-access-log.yaml < access.log
input:
  stdin: {}

pipeline:
  processors:
    - grok:
        expressions: ["%{COMMONAPACHELOG}"]
    - mapping: |
        root = if errored() {
          {"unparsed": content().string()}
        } else {
          {"client": this.clientip, "path": this.request, "status": this.response.number()}
        }

output:
  stdout: {}
