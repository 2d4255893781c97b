from tests.support.flows import FAIL_ON_2, SIZE, as_in_bento
from tests.support.running import run


def test_children_see_and_shape_the_batch():
    assert as_in_bento(f"[{{processors: [{SIZE}, {{split: {{size: 2}}}}]}}]") == ["[1,3] [2,3]", "[3,3]"]


def test_reject_strategy_stops_a_message_before_the_next_child():
    result = run(f"""
        input: {{numbers: {{count: 3, failures: report}}}}
        error_handling: {{strategy: reject}}
        pipeline:
          processors:
            - for_each: [{{processors: [{FAIL_ON_2}, {{log: {{message: 'saw ${{! this }}'}}}}]}}]
    """)
    assert (result.values, sorted(result.record.acked), result.record.nacked) == ([1, 3], [1, 3], [2])
    assert "saw 3" in result.log
    assert "saw 2" not in result.log
