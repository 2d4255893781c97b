import json

import pytest

from tests.schedule.calendars import ticks
from tests.support.running import SHARED

CASES = SHARED / "conformance" / "schedules.jsonl"
LINES = CASES.read_text().splitlines() if CASES.exists() else []


@pytest.mark.skipif(not LINES, reason="the shared conformance cases are not beside this checkout")
@pytest.mark.parametrize("case", [pytest.param(case, id=case["name"]) for case in map(json.loads, LINES)])
def test_ticks_are_those_of_the_shared_case(case):
    count = len(case["times"]) + case["ends"]
    assert ticks(json.dumps(case["schedule"]), case["from"], count, utc=True) == case["times"]
