import pytest

from tests.support.flows import FAIL_ON_2, SIZE, TWICE, as_in_bento
from tests.support.running import run


def test_results_form_one_batch_in_order():
    processors = f"[{{parallel: {{processors: [{FAIL_ON_2}, {TWICE}, {SIZE}]}}}}]"
    assert as_in_bento(processors, "1 3", batch=2) == ["[1,2] [10,2] [3,2] [30,2]"]


@pytest.mark.parametrize(("cap", "seconds"), [(0, 4), (2, 5), (1, 10)])
def test_cap_limits_how_many_wait_at_once(cap, seconds):
    result = run(f"""
        input: {{numbers: {{count: 4, batch_size: 4}}}}
        pipeline: {{processors: [{{parallel: {{cap: {cap}, processors: [{{sleep: {{duration: '${{! 5 - this }}s'}}}}]}}}}]}}
    """)
    assert (result.batches, result.seconds) == ([[1, 2, 3, 4]], seconds)
