from tests.support.flows import FAIL_ON_2, SIZE, as_in_bento


def test_only_flagged_messages_are_caught_each_alone():
    assert as_in_bento(f"[{FAIL_ON_2}, {{catch: [{SIZE}]}}]") == ["1 [2,1] 3"]


def test_error_can_be_read_until_the_end_of_the_block():
    read = """{mapping: 'root = error().has_suffix("two")'}"""
    assert as_in_bento(f"[{FAIL_ON_2}, {{catch: [{SIZE}, {read}]}}]") == ["1 true 3"]


def test_flag_is_cleared_even_if_the_block_fails_or_is_empty():
    assert as_in_bento(f"[{FAIL_ON_2}, {{catch: [{FAIL_ON_2}, {SIZE}]}}]") == ["1 [2,1] 3"]
    assert as_in_bento(f"[{FAIL_ON_2}, {{catch: []}}]", batch=1) == ["1", "2", "3"]


def test_failed_messages_can_be_dropped():
    assert as_in_bento(f"[{FAIL_ON_2}, {{catch: [{{mapping: root = deleted()}}]}}]") == ["1 3"]
