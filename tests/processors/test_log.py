import json

from tests.support.running import run


def logged(processor, logger="{}"):
    result = run(f"input: {{numbers: {{count: 1}}}}\npipeline: {{processors: [{processor}]}}\nlogger: {logger}")
    assert result.values == [1]
    assert result.messages[0].error is None
    return [line for line in result.log.splitlines() if "finished" not in line]


def test_logfmt_keeps_a_message_on_one_line():
    assert logged(r"""{log: {level: warn, message: '${! "a\nb=\"" }', fields: {n: '${! this }'}}}""") == [
        r'level=warning msg="a\nb=\"" @service=streamproc label="" n=1 path=root.pipeline.processors.0'
    ]


def test_json_with_own_names_and_fields():
    [line] = logged(
        """{label: x, log: {message: hi, fields_mapping: 'root = {"list": [this], "text": "mine"}'}}""",
        "{format: json, add_timestamp: true, message_name: text, level_name: lvl, static_fields: {app: shop}}",
    )
    assert json.loads(line) == {
        "time": "2027-01-04T09:00:00Z",
        "lvl": "info",
        "text": "hi",
        "fields.text": "mine",
        "app": "shop",
        "label": "x",
        "list": [1],
        "path": "root.pipeline.processors.0",
    }


def test_level_filters():
    assert logged("{log: {level: DEBUG, message: hi}}") == []
    assert len(logged("{log: {level: TRACE, message: hi}}", "{level: all}")) == 1


def test_line_that_cannot_be_made_is_reported_without_flagging():
    [line] = logged("{log: {fields_mapping: root = 5}}")
    assert "must give an object" in line


def test_all_is_trace():
    assert logged("{log: {level: ALL, message: hi}}", "{level: debug}") == []
    [line] = logged("{log: {level: ALL, message: hi}}", "{level: trace}")
    assert line.startswith("level=trace msg=hi")
