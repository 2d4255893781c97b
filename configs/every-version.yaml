# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Any input that ends can be repeated: here, a file that holds a version number.
input:
  scheduled:
    every: 1s
    input:
      file:
        paths: ["${FILE:/proc/version}"]
