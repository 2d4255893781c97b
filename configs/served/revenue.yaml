# yaml-language-server: $schema=../../config-schema/streamproc.schema.json
# Prints each hour's revenue by country. "Run now" prints that of the hour so far, and the tick then prints the rest.
input:
  label: revenue
  scheduled:
    every: 1h
    align: true
    catch_up: all
    input:
      query:
        sql: SELECT country, sum(cents) / 100 AS revenue FROM orders GROUP BY country

output:
  stdout: {}
