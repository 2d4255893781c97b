# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Every tenth minute from Monday to Friday, ask an API for what is new. No window is missed across a restart.
input:
  label: poll_api
  scheduled:
    cron: "0 */10 * * * MON-FRI"
    catch_up: all
    input:
      http_client:
        url: ${API:http://localhost:8080}/api?since=${! @schedule_window_start }&until=${! @schedule_window_end }
