"""What a bound mapping or interpolation sees of a message, and what it leaves of it."""

from types import MappingProxyType

import pytest

from streamproc.bloblang import Interpolation, Mapping, MappingError
from streamproc.core.clock import Clock
from streamproc.core.message import Failure, Message
from streamproc.core.scope import Scope
from streamproc.core.values import Timestamp


@pytest.mark.parametrize("how", ["map", "mutate"])
@pytest.mark.parametrize("payload", [b'{ "b": 1.0, "a": 2 }', b"not json", None])
def test_unassigned_payload_error_and_replies_are_kept(bind, how, payload):
    message = Message(payload, MappingProxyType({"k": 1}), Failure("earlier"), [])
    result = getattr(bind("meta seen = true\nroot = if false { 1 }"), how)(message)
    assert (result.data, result.is_null) == (message.data, message.is_null)
    assert (result.meta, message.meta) == ({"k": 1, "seen": True}, {"k": 1})
    assert result.error is message.error and result.replies is message.replies


def test_mutation_sees_its_own_changes_without_changing_the_original(bind):
    message = Message.of({"a": {"n": 1}, "keep": 0})
    text = 'root.a.n = 2\nroot.b = this.a\nroot.a.n = 3\nmeta k = 4\nroot.k = metadata("k")'
    assert bind(text).mutate(message).value == {"a": {"n": 3}, "b": {"n": 2}, "k": 4, "keep": 0}
    assert message.value == {"a": {"n": 1}, "keep": 0}


def test_json_in_a_mutation_sees_what_is_assigned(bind):
    assert bind('root.a = 2\nroot.b = json("a")').mutate(Message.of({"a": 1})).value == {"a": 2, "b": 2}


def test_mutation_keeps_this_once_root_is_replaced(bind):
    result = bind("root.a = 2\nroot = {}\nroot.a = 3\nroot.b = this.a").mutate(Message.of({"a": 1}))
    assert result.value == {"a": 3, "b": 2}


def test_map_onto_reads_one_message_and_writes_another(bind):
    mapping = bind('root.reply = this.n\nmeta status = metadata("code")\nroot.own = @topic')
    result = mapping.map_onto(Message(b'{"id":1}', {"topic": "t"}), Message(b'{"n":2}', {"code": 200}))
    assert result.value == {"id": 1, "reply": 2, "own": "t"}
    assert result.meta == {"topic": "t", "status": 200}


def test_constants_are_not_changed_by_assignments(bind):
    mapping = bind('root = {"a": {}}\nif this.set { root.a.b = 1 }')
    assert [mapping.query(Message.of({"set": flag})) for flag in (True, False)] == [{"a": {"b": 1}}, {"a": {}}]


def test_without_a_message_the_scope_gives_metadata_and_time(bind):
    class Stopped(Clock):
        def now(self):
            return Timestamp(1_700_000_000_123_999_999)

    mapping = bind("[@run, content().length(), timestamp_unix_milli()]", meta={"run": 3}, clock=Stopped())
    assert mapping.query() == [3, 0, 1_700_000_000_123]


def test_counter_belongs_to_a_bind_and_count_to_a_scope():
    mapping, scope = Mapping.parse('[counter(), count("n")]'), Scope()
    first, second = mapping.bind(scope), mapping.bind(scope)
    assert [first.query(), first.mutate().value, second.query()] == [[1, 1], [2, 2], [1, 3]]


def test_batch_functions_look_at_other_messages(bind):
    batch = [Message.of({"n": n}) for n in (5, 6, 7)]
    mapping = bind('[batch_index(), batch_size(), json("n").from(0), json("n").from_all(), this.n.from(0)]')
    assert mapping.query(batch[1], batch, 1) == [1, 3, 5, [5, 6, 7], 6]


def test_error_functions_describe_the_failure(bind):
    mapping = bind("[errored(), error(), error_source_type(), error_source_label(), error_source_path()]")
    message = Message(b"", error=Failure("boom", "http", "fetch", "pipeline.processors.0"))
    assert mapping.query(message) == [True, "boom", "http", "fetch", "pipeline.processors.0"]


def test_check_wants_a_boolean(bind):
    check = bind("this.ok").check
    assert [check(Message.of({"ok": ok})) for ok in (True, False, "true")] == [True, False, True]
    for other in (1, None, "yes"):
        with pytest.raises(MappingError, match="expected the check to give a bool"):
            check(Message.of({"ok": other}))


def test_check_that_assigns_nothing_gives_the_payload(bind):
    check = bind("if false { true }").check
    assert [check(Message(b"true")), check(Message.of(False))] == [True, False]
    with pytest.raises(MappingError, match="found nothing"):
        check(Message(b"{}"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("out/${! @topic }-${!this.n + 1}.json", b"out/t-3.json"),
        ('${! {"a": "}"}.a }${! this }${! if false { 1 } }', b'}{"n":2}null'),
        ("$ ${x} ${{! this.n }} ${! this.n }", b"$ ${x} ${! this.n } 2"),
        ('${! "<" }${! ["<"] }', rb'<["\u003c"]'),
        ("${! @raw }", b"\xff"),
    ],
)
def test_interpolation_fills_in_expressions(text, expected):
    interpolation = Interpolation.parse(text)
    assert interpolation.constant is None
    assert interpolation.bind(Scope()).data(Message(b'{"n":2}', {"topic": "t", "raw": b"\xff"})) == expected


def test_text_without_expressions_is_constant():
    interpolation = Interpolation.parse("a ${{! b }}")
    assert interpolation.constant == interpolation.bind(Scope()).text() == "a ${! b }"


def test_imports_are_relative_to_the_file_that_names_them(bind, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/main.blobl").write_text('import "maps.blobl"\r\nroot = 2.apply("twice")\r\n', "utf-8-sig")
    (tmp_path / "lib/maps.blobl").write_text("map twice {\n  root = this * 2\n}")
    assert bind('from "lib/main.blobl"', tmp_path).query() == 4
    with pytest.raises(MappingError, match=r"line 2 of lib/maps\.blobl"):
        bind('import "lib/maps.blobl"\nroot = null.apply("twice")', tmp_path).query()


def test_a_variable_keeps_root_as_it_was(bind):
    assert bind("root.a = 1\nlet r = root\nroot.a = 2\nroot.r = $r").query() == {"a": 2, "r": {"a": 1}}


def test_metadata_reads_the_incoming_message_and_the_at_sign_what_is_set(bind):
    assert bind('meta k = 2\nroot = [metadata("k"), meta("k"), @k]').query(Message(b"", {"k": 1})) == [1, "1", 2]
