from tests.support.flows import FAIL_ON_2, SIZE, TWICE, as_in_bento


def test_each_message_is_a_batch_and_the_results_are_one_again():
    assert as_in_bento(f"[{{for_each: [{FAIL_ON_2}, {SIZE}]}}]") == ["[1,1] [2,1]! [3,1]"]
    assert as_in_bento(f"[{{for_each: [{TWICE}, {{split: {{}}}}]}}]", "1 2 3 4", batch=2) == ["1 10 2 20", "3 30 4 40"]


def test_one_message_goes_through_all_before_the_next():
    step = """{mapping: 'root = this * 10 + count("steps")'}"""
    assert as_in_bento(f"[{{for_each: [{step}, {step}]}}]", "1 2", batch=2) == ["112 234"]
