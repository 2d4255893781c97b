# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Every minute, the orders that were created in that minute: no gap and no overlap, even across a restart.
input:
  label: new_orders
  scheduled:
    every: 1m
    align: true
    delay: 5s # time for a transaction that began in the window to commit
    catch_up: all
    input:
      sql_select:
        driver: sqlite
        dsn: file:orders.db
        init_statement: |
          CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, created_at TEXT DEFAULT CURRENT_TIMESTAMP);
          CREATE INDEX IF NOT EXISTS orders_by_time ON orders (created_at);
        table: orders
        columns: [id, created_at]
        # datetime() spells a bound as CURRENT_TIMESTAMP does. With PostgreSQL, a plain ? will do.
        where: created_at >= datetime(?) AND created_at < datetime(?)
        args_mapping: root = [@schedule_window_start, @schedule_window_end]
        suffix: ORDER BY created_at, id
