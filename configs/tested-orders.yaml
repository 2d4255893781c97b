# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Its tests run with: streamproc test configs/tested-orders.yaml
input:
  file:
    paths: [configs/data/orders.jsonl]

pipeline:
  processors:
    - mapping: root = if this.status == "cancelled" { deleted() }
    - label: stamp
      mutation: root.seen_at = now()
    - mapping: |
        meta country = this.customer.country
        root.order = this.id
        root.seen_at = this.seen_at
        root.total = this.items.map_each(item -> item.quantity * item.cents).sum() / 100
        root.currency = "${CURRENCY:EUR}"

tests:
  - name: an order is totalled
    environment: {CURRENCY: CHF}
    mocks:
      stamp:
        mutation: root.seen_at = "noon"
    input_batch:
      - json_content: {id: 1, status: paid, customer: {country: ch}, items: [{quantity: 3, cents: 250}]}
    output_batches:
      - - json_equals: {order: 1, seen_at: noon, total: 7.5, currency: CHF}
          metadata_equals: {country: ch}

  - name: a cancelled order is dropped
    input_batch:
      - json_content: {id: 2, status: cancelled}
    output_batches: []
