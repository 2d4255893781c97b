# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Copy every page of an API to another service, and end after the last.
input:
  http_client:
    url: ${SOURCE_URL:http://127.0.0.1:8080/orders}?limit=100
    bearer_token: ${SOURCE_TOKEN:}
    pagination:
      cursor: this.next_cursor
      cursor_param: after

pipeline:
  processors:
    - mapping: root = this.orders

output:
  http_client:
    url: ${TARGET_URL:http://127.0.0.1:8081/import}
    headers:
      Content-Type: application/json
    successful_on: [409] # imported before
