import json

from tests.support.running import streamproc, write_config

NIGHTLY = """
    input:
      label: nightly
      scheduled:
        recurrence: {start: 2028-03-25 02:30, repeat: daily, end_after: 2}
        timezone: Europe/Berlin
        input: {generate: {mapping: root = 1, count: 1}}
"""


def preview(config, *arguments, zone="Europe/Berlin"):
    return streamproc("schedule", "-c", write_config(config), *arguments, env={"TZ": zone})


def test_ticks_are_shown_in_words_and_in_both_zones():
    assert preview(NIGHTLY, "--from", "2028-01-01", zone="Asia/Tokyo").stdout.splitlines() == [
        "nightly: every day, starting 2028-03-25 02:30, 2 times in all (Europe/Berlin)",
        "  Sat 2028-03-25 02:30:00 CET (Sat 10:30 JST here)  covers from Fri 2028-03-24 02:30:00 CET",
        "  Sun 2028-03-26 03:00:00 CEST (Sun 10:00 JST here)  covers from Sat 2028-03-25 02:30:00 CET",
        "  then the schedule is over",
    ]


def test_json_has_a_window_a_line_and_from_is_in_the_zone_of_the_schedule():
    done = preview(NIGHTLY, "--from", "2028-03-25 02:31", "--format", "json", zone="Asia/Tokyo")
    assert json.loads(done.stdout) == {
        "time": "2028-03-26T03:00:00+02:00",
        "window_start": "2028-03-25T02:30:00+01:00",
        "window_end": "2028-03-26T03:00:00+02:00",
    }


def test_several_schedules_are_told_apart():
    config = """
        input:
          broker:
            inputs:
              - {label: hourly, generate: {mapping: root = 1, interval: '@hourly'}}
              - {generate: {mapping: root = 1, interval: 'TZ=Asia/Tokyo 0 12 * * *'}}
    """
    lines = preview(config, "--from", "2028-01-01", "--count", 1, "--format", "json").stdout.splitlines()
    assert [(tick["schedule"], tick["time"]) for tick in map(json.loads, lines)] == [
        ("hourly", "2028-01-01T01:00:00Z"),
        ("input.broker.inputs.1", "2028-01-01T12:00:00+09:00"),
    ]


def test_config_without_a_schedule_says_so():
    done = preview("input: {stdin: {}}")
    assert (done.returncode, "has no schedule" in done.stderr) == (1, True)


def test_ambiguous_date_is_a_wrong_command_line():
    done = preview(NIGHTLY, "--from", "01/02/2028")
    assert (done.returncode, "year first" in done.stderr) == (2, True)
