import pytest

from tests.support.flows import FAIL_ON_2, SIZE, TWICE, as_in_bento, only_here

ADD = "{mapping: root = this + 10}"


def switch(*cases):
    return f"[{{switch: [{', '.join('{' + case + '}' for case in cases)}]}}]"


def test_first_case_that_passes_takes_its_messages_as_one_batch():
    cases = switch(f"check: this % 2 == 1, processors: [{SIZE}]", f"check: this < 4, processors: [{ADD}]")
    assert as_in_bento(cases, "1 2 3 4", batch=4) == ["[1,2] 12 [3,2] 4"]
    assert as_in_bento(cases, "1 2 3 4", batch=1) == ["[1,1]", "12", "[3,1]", "4"]


def test_check_sees_only_the_messages_that_remain():
    cases = switch(f"check: this == 1, processors: [{ADD}]", f"check: batch_index() == 0, processors: [{SIZE}]")
    assert as_in_bento(cases) == ["11 [2,1] 3"]


def test_fallthrough_ignores_the_next_check_and_comes_first_in_its_batch():
    place = "{mapping: 'root = [this, batch_index()]'}"
    cases = switch(
        f"check: this == 3, fallthrough: true, processors: [{ADD}]", f"check: this == 1, processors: [{place}]"
    )
    assert as_in_bento(cases) == ["[1,1] 2 [13,0]"]


def test_fallthrough_from_the_last_case_loses_nothing():
    assert only_here(switch(f"check: this == 2, fallthrough: true, processors: [{ADD}]")) == ["1 12 3"]


@pytest.mark.parametrize("batch", [1, 5])
def test_check_that_fails_or_gives_no_bool_flags_the_message(batch):
    check = """'match this { 1 => true, 2 => deleted(), 3 => "true", _ => this }'"""
    cases = switch(f"check: {check}, processors: [{ADD}]", f"check: this > 0, processors: [{SIZE}]")
    assert " ".join(as_in_bento(cases, "1 2 3 4 x", batch)) == "11 2! 13 4! x!"


def test_results_take_the_place_of_their_message():
    assert as_in_bento(switch(f"check: this != 2, processors: [{TWICE}]")) == ["1 10 2 3 30"]
    assert as_in_bento(switch("check: this != 2, processors: [{split: {}}]")) == ["1 2 3"]
    assert as_in_bento(switch("check: this != 2, processors: [{archive: {format: json_array}}]")) == ["[1,3] 2"]


def test_flagged_messages_can_be_told_apart():
    cases = switch(f"check: errored(), processors: [{ADD}]", f"check: '', processors: [{SIZE}]")
    assert as_in_bento(f"[{FAIL_ON_2}, {cases[1:]}") == ["[1,2] 12! [3,2]"]


def test_message_that_was_only_checked_leaves_byte_for_byte():
    cases = switch(f"check: this.b == 0, processors: [{ADD}]", "check: this.b > 1, processors: [{noop: {}}]")
    assert as_in_bento(cases, '{"b":1.50,"a":1} {"b":1.0,"a":1}', batch=1) == ['{"b":1.50,"a":1}', '{"b":1.0,"a":1}']
