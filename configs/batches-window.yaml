# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Each sensor's highest reading in every two seconds.
input:
  generate:
    interval: 100ms
    count: 30
    mapping: |
      root.sensor = "s%d".format(counter() % 2)
      root.celsius = random_int(min: 15, max: 25)

buffer:
  system_window:
    size: 2s

pipeline:
  processors:
    - group_by_value:
        value: ${! this.sensor }
    - archive:
        format: json_array
    - mapping: |
        root.sensor = this.0.sensor
        root.until = @window_end_timestamp
        root.readings = this.length()
        root.highest = this.map_each(reading -> reading.celsius).max()
