# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# The first order from each country, with the country's name:
#   streamproc -c configs/resources-orders.yaml
input:
  resource: orders

pipeline:
  processors:
    - dedupe: {cache: seen, key: "${! this.customer.country }"}
    - resource: name_the_country

input_resources:
  - label: orders
    file: {paths: [configs/data/orders.jsonl]}

processor_resources:
  - label: name_the_country
    mapping: |
      root.order = this.id
      root.country = cache_get("countries", this.customer.country).string() | this.customer.country

cache_resources:
  - label: seen
    ttlru: {default_ttl: 1h}
  - label: countries
    memory:
      init_values: {de: Germany, fr: France, us: United States}
