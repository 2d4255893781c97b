from tests.support.flows import FAIL_ON_2, SIZE, TWICE, as_in_bento
from tests.support.running import problems


def test_failed_message_skips_the_rest_and_keeps_its_place():
    processors = f"[{{try: [{FAIL_ON_2}, {{mapping: root = this + 10}}]}}]"
    assert as_in_bento(processors) == ["11 2! 13"]
    assert as_in_bento(processors, batch=1) == ["11", "2!", "13"]


def test_message_that_is_already_flagged_skips_all():
    assert as_in_bento(f"[{FAIL_ON_2}, {{try: [{SIZE}]}}]") == ["[1,1] 2! [3,1]"]


def test_first_message_decides_for_all_that_one_became():
    assert as_in_bento(f"[{{try: [{TWICE}, {FAIL_ON_2}, {SIZE}]}}]") == ["[1,2] [10,2] 2! 20 [3,2] [30,2]"]


def test_parts_of_one_message_keep_their_order_when_a_later_one_fails():
    fail = """{mapping: 'root = if this == 20 { throw("no") }'}"""
    processors = f"[{{try: [{TWICE}, {{split: {{}}}}, {fail}, {SIZE}]}}]"
    assert as_in_bento(processors, "1 2", batch=1) == ["[1,1] [10,1]", "[2,1] 20!"]


def test_processor_that_holds_messages_cannot_be_nested():
    text = "pipeline: {processors: [{try: [{scheduled: {every: 1s, processors: [{noop: {}}]}}]}]}"
    assert "scheduled holds messages back, so it cannot stand inside try" in problems(text)
