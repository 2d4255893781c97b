"""Calendars against slow, plain oracles, around real changes of the clock."""

import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from dateutil import rrule
from hypothesis import given, settings
from hypothesis import strategies as st

from streamproc.core.values import NANOS, Timestamp
from tests.schedule.calendars import following, instant, schedule

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
QUARTER = 900 * NANOS

CHANGES = st.sampled_from(
    [
        ("Europe/Berlin", "2028-03-26T01:00Z"),
        ("Europe/Berlin", "2028-10-29T01:00Z"),
        ("Europe/Dublin", "2023-10-29T01:00Z"),  # Its winter time is the exception.
        ("America/Sao_Paulo", "2018-11-04T03:00Z"),  # No midnight.
        ("America/Sao_Paulo", "2018-02-18T02:00Z"),  # Back into the day before.
        ("Australia/Lord_Howe", "2023-04-01T15:00Z"),  # By half an hour.
        ("Australia/Lord_Howe", "2023-09-30T15:30Z"),
        ("Antarctica/Troll", "2023-10-29T01:00Z"),  # By two hours.
        ("Pacific/Apia", "2011-12-30T10:00Z"),  # A whole day skipped.
        ("Asia/Kathmandu", "1985-12-31T18:30Z"),
    ]
)
NEARBY = st.integers(-12, 12).map(lambda n: n * QUARTER) | st.integers(-200 * QUARTER, 200 * QUARTER)
MINUTES = {"*/15": {0, 15, 30, 45}, "0": {0}, "15,45": {15, 45}, "30": {30}}
HOURS = {"*": set(range(24)), "*/2": set(range(0, 24, 2)), "0": {0}, "2": {2}, "1-3": {1, 2, 3}, "23": {23}}
RULES = st.sampled_from(
    [
        "every: 7m",
        "every: 20m, align: true",
        "every: 90m, align: true",
        "every: 1d, align: true",
        "cron: '*/20 1-2 * * SUN'",
        "cron: '0,30 0-3 * * *'",
        "cron: '0 * LW * *'",
        "recurrence: {repeat: minutes, interval: 50, end_after: 6}",
        "recurrence: {repeat: daily, at: 02:30}",
        "recurrence: {repeat: weekly, weekdays: [sat, sun], at: 00:00, end_after: 5}",
        "recurrence: {repeat: monthly, day: 31}",
    ]
)


def wall(t, zone):
    return Timestamp(t, ZoneInfo(zone)).datetime().replace(tzinfo=None)


@seeded
@given(CHANGES, st.sampled_from(list(MINUTES)), st.sampled_from(list(HOURS)), NEARBY)
def test_cron_agrees_with_someone_watching_the_clock(change, minute, hour, shift):
    zone, when = change[0], instant(change[1])

    def matches(shown):
        return shown.minute in MINUTES[minute] and shown.hour in HOURS[hour]

    watched = range(when - 500 * QUARTER, when + 500 * QUARTER, QUARTER)
    expected, latest = [], wall(watched[0], zone)
    for t in watched:
        shown, passed = wall(t, zone), []
        while latest < shown:
            latest += timedelta(minutes=15)
            passed.append(latest)
        if any(map(matches, [shown] if "*" in minute + hour else passed)):
            expected.append(t)
    calendar = schedule(f"cron: '{minute} {hour} * * *', timezone: {zone}").calendar(0)
    assert following(calendar, expected[0] - 1, len(expected)) == expected
    now = when + shift
    assert calendar.after(now) == min(t for t in expected if t > now)
    assert calendar.before(now) == max(t for t in expected if t < now)


@seeded
@given(CHANGES, RULES, NEARBY)
def test_windows_join_without_gap_or_overlap(change, rule, shift):
    anchor = instant(change[1]) + shift
    calendar = schedule(f"{rule}, timezone: {change[0]}").calendar(anchor)
    found = following(calendar, anchor - 1, 12)
    assert calendar.window_start(found[0]) < anchor <= found[0]
    for previous, tick in pairwise(found):
        assert calendar.window_start(tick) == previous < tick
        for between in (previous + 1, (previous + tick) // 2, tick - 1):
            assert (calendar.before(between), calendar.after(between)) == (previous, tick)


@seeded
@given(
    start=st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)).map(lambda t: t.replace(microsecond=0)),
    repeat=st.sampled_from(["daily", "weekly", "monthly", "yearly"]),
    interval=st.integers(1, 5),
    weekdays=st.sets(st.integers(0, 6), min_size=1),
    day=st.integers(1, 31),
    month=st.integers(1, 12),
    hour=st.integers(0, 23),
    count=st.integers(1, 15),
)
def test_recurrence_agrees_with_dateutil(start, repeat, interval, weekdays, day, month, hour, count):
    names = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
    clamped = {"bymonthday": (day, -1), "bysetpos": 1}
    ours, theirs = {
        "daily": ({}, {}),
        "weekly": ({"weekdays": [names[n] for n in weekdays]}, {"byweekday": weekdays, "wkst": 0}),
        "monthly": ({"day": day}, clamped),
        "yearly": ({"day": day, "month": month}, clamped | {"bymonth": month}),
    }[repeat]
    oracle = rrule.rrule(getattr(rrule, repeat.upper()), start, interval, byhour=hour, byminute=0, bysecond=0, **theirs)
    later = oracle.xafter(start.replace(hour=23, minute=59, second=59), count=count)
    expected = [Timestamp.of(t.replace(tzinfo=UTC)).nanos for t in [start, *later][:count]]
    rule = {"start": str(start), "repeat": repeat, "interval": interval, "at": f"{hour}:00", "end_after": count}
    calendar = schedule(json.dumps({"recurrence": rule | ours})).calendar(0)
    assert following(calendar, 0, count + 1) == expected
    assert (calendar.before(expected[0]), calendar.before(10**20)) == (None, expected[-1])
