# yaml-language-server: $schema=../../config-schema/streamproc.schema.json
# Stores what orders.yaml receives. A sender is answered once its order is on disk.
input:
  inproc: orders

output:
  stream:
    name: orders
