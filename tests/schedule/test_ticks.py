import pytest

from streamproc.core.values import Timestamp
from tests.schedule.calendars import instant, schedule, ticks

NOW = "2028-01-01 00:00:07"  # A Saturday in a leap year.
NEW_YORK = (
    "timezone: America/New_York"  # In 2028 it skips 02:00-03:00 on 12 March, and repeats 01:00-02:00 on 5 November.
)


def days(text, count=4):
    return " ".join(tick[5:10] for tick in ticks(text, NOW, count))


def clock(text, now, count=4):
    return " ".join(tick[8:16] + tick[19:22] for tick in ticks(text, now, count))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("L * ?", "01-31 02-29 03-31 04-30"),
        ("L-2 * ?", "01-29 02-27 03-29 04-28"),
        ("L-30 * ?", "01-01 03-01 05-01 07-01"),
        ("LW * ?", "01-31 02-29 03-31 04-28"),
        ("1W * ?", "01-03 02-01 03-01 04-03"),
        ("15w * ?", "01-14 02-15 03-15 04-14"),
        ("30W * ?", "01-31 03-30 04-28 05-30"),
        ("1,L * *", "01-01 01-31 02-01 02-29"),
        ("7-7 * *", "01-07 02-07 03-07 04-07"),
        ("10/10 * *", "01-10 01-20 01-30 02-10"),
        ("1 nov-feb *", "01-01 02-01 11-01 12-01"),
        ("1 MAR-3 *", "03-01 03-01 03-01 03-01"),
        ("? * TUEL", "01-25 02-29 03-28 04-25"),
        ("? * 0L", "01-30 02-27 03-26 04-30"),
        ("? * L", "01-01 01-08 01-15 01-22"),
        ("? * 2#5", "02-29 05-30 08-29 10-31"),
        ("? * MON,WED#1", "01-03 01-05 01-10 01-17"),
        ("* * 7", "01-02 01-09 01-16 01-23"),
        ("* * 6-7", "01-01 01-02 01-08 01-09"),
        ("* * 0-7", "01-01 01-02 01-03 01-04"),
        ("* * SUN-7", "01-01 01-02 01-03 01-04"),
        ("* * SUN-SUN", "01-02 01-09 01-16 01-23"),
        ("* * fri-mon", "01-01 01-02 01-03 01-07"),
        ("5 * MON", "01-03 01-05 01-10 01-17"),
        ("LW * MON#1", "01-03 01-31 02-07 02-29"),
    ],
)
def test_cron_picks_its_days(fields, expected):
    assert days(f"cron: '0 8 {fields}'") == expected


def test_both_day_fields_can_be_required_however_rare_the_day():
    found = ticks("cron: 0 0 29 2 TUE, match_days: both", NOW, 4)
    assert [tick[:10] for tick in found] == ["2028-02-29", "2056-02-29", "2084-02-29", "2124-02-29"]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("cron: '*/20 * * * * *'", "2028-01-01T00:00:20Z"),
        ("cron: '*/20 * * * *'", "2028-01-01T00:20:00Z"),
        ("cron: '7 0 0 * * *'", "2028-01-01T00:00:07Z"),
        ("cron: '@hourly'", "2028-01-01T01:00:00Z"),
        ("cron: '@Weekly'", "2028-01-02T00:00:00Z"),
        ("cron: '@monthly'", "2028-02-01T00:00:00Z"),
        ("cron: '@yearly', timezone: asia/tokyo", "2029-01-01T00:00:00+09:00"),
        ("every: 5min", "2028-01-01T00:00:07Z"),
        ("every: 5min, align: true", "2028-01-01T00:05:00Z"),
        ("every: 1h, align: true, timezone: Asia/Kathmandu", "2028-01-01T01:00:00+05:45"),
        ("every: 1w, align: true", "2028-01-03T00:00:00Z"),
        ("recurrence: {repeat: monthly, day: 1, at: 2pm}", "2028-01-01T00:00:07Z"),
    ],
)
def test_first_tick(text, first):
    assert ticks(text, NOW, 1) == [first]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("start: 2028-01-04, repeat: daily, interval: 10", "01-04 01-14 01-24 02-03"),
        ("start: 2028-01-04 08:00, repeat: daily, at: 17:00", "01-04 01-05 01-06 01-07"),
        ("start: 2028-01-04, repeat: weekly", "01-04 01-11 01-18 01-25"),
        ("start: 2028-01-04, repeat: weekly, weekdays: [Sunday, thu, THU]", "01-04 01-06 01-09 01-13"),
        ("start: 2028-01-02, repeat: weekly, interval: 3, weekdays: [tue, sat]", "01-02 01-18 01-22 02-08"),
        ("start: 2028-01-30, repeat: monthly", "01-30 02-29 03-30 04-30"),
        ("start: 2028-01-10, repeat: monthly, interval: 3, day: 31", "01-10 01-31 04-30 07-31"),
        ("start: 2028-01-10, repeat: yearly, month: feb, day: 29", "01-10 02-29 02-28 02-28"),
        ("start: 1950-06-15, repeat: monthly", "01-15 02-15 03-15 04-15"),
        ("start: 2028-01-04, repeat: daily, end_after: 1", "01-04"),
        ("start: 2027-12-30 12:00, repeat: daily, end_after: 4", "01-01 01-02"),
        ("start: 2027-12-31 12:00, repeat: hourly, interval: 24, end_after: 3", "01-01 01-02"),
        ("start: 2027-01-01, repeat: weekly, end_after: 3", ""),
        ("start: 2028-01-04 23:59, repeat: daily, end_on: 2028-01-05", "01-04 01-05"),
        ("start: 2028-01-04 12:00, repeat: daily, end_on: 2028-01-05 11:59", "01-04"),
        ("repeat: daily, end_on: 2027-06-01", ""),
        ("start: 2028-01-04, repeat: yearly, interval: 99999999999, end_after: 99999999999", "01-04"),
    ],
)
def test_recurrence_picks_its_days(rule, expected):
    assert days(f"recurrence: {{{rule}}}") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cron: 15 2 * * *", "12T03:00-04 13T02:15-04 14T02:15-04"),
        ("cron: '0,30 2,3 * * *'", "12T03:00-04 12T03:30-04 13T02:00-04"),
        ("cron: 15 * * * *", "12T00:15-05 12T01:15-05 12T03:15-04"),
        ("cron: '*/30 2 * * *'", "13T02:00-04 13T02:30-04 14T02:00-04"),
        ("recurrence: {start: 2028-03-12 02:15, repeat: daily}", "12T03:00-04 13T02:15-04 14T02:15-04"),
        ("every: 1d", "12T00:00-05 13T01:00-04 14T01:00-04"),
        ("every: 1d, align: true", "12T00:00-05 13T00:00-04 14T00:00-04"),
        ("every: 2h, align: true", "12T00:00-05 12T03:00-04 12T04:00-04"),
    ],
)
def test_skipped_hour(text, expected):
    assert clock(f"{text}, {NEW_YORK}", "2028-03-12", 3) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cron: 15 1 * * *", "05T01:15-04 06T01:15-05 07T01:15-05"),
        ("cron: 15 * * * *", "05T01:15-04 05T01:15-05 05T02:15-05"),
        ("recurrence: {start: 2028-11-01 01:15, repeat: daily}", "05T01:15-04 06T01:15-05 07T01:15-05"),
        ("recurrence: {repeat: hourly}", "05T01:00-04 05T01:00-05 05T02:00-05"),
        ("every: 1h, align: true", "05T01:00-04 05T01:00-05 05T02:00-05"),
    ],
)
def test_repeated_hour(text, expected):
    assert clock(f"{text}, {NEW_YORK}", "2028-11-05 01:00", 3) == expected


def test_restart_in_the_second_pass_of_an_hour_does_not_run_again():
    assert clock(f"cron: 45 1 * * *, {NEW_YORK}", "2028-11-05T01:10-05:00", 1) == "06T01:45-05"


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("every: 90s", "2027-12-31T23:58:37Z"),
        ("every: 90s, period: 1h, delay: 1m, jitter: 1m", "2027-12-31T23:00:07Z"),
        ("cron: '@monthly'", "2028-01-01T00:00:00Z"),
        ("recurrence: {start: 2028-03-31, repeat: monthly}", "2028-02-29T00:00:00Z"),
        ("recurrence: {start: 2028-03-31, repeat: minutes, interval: 5}", "2028-03-30T23:55:00Z"),
        ("recurrence: {start: 2027-12-31 09:00, repeat: daily, at: 14:00}", "2027-12-31T09:00:00Z"),
    ],
)
def test_first_window_reaches_back_to_the_tick_before(text, start):
    calendar = schedule(text).calendar(instant(NOW))
    assert str(Timestamp(calendar.window_start(calendar.after(instant(NOW) - 1)))) == start


def test_short_interval_is_exact_after_a_century():
    century = 36525 * 86400 * 10**9
    assert schedule("every: 100ms").calendar(7).after(century) == century + 7
