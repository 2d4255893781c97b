# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Total each order that was not cancelled. Run from the top of the repository.
input:
  file:
    paths: [configs/data/orders.jsonl]

pipeline:
  processors:
    - mapping: |
        root = if this.status == "cancelled" { deleted() }
    - mapping: |
        root.order = this.id
        root.country = this.customer.country.uppercase()
        root.total = this.items.map_each(item -> item.quantity * item.cents).sum() / 100

output:
  stdout: {}
