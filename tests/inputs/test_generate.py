from tests.support.running import run


def test_first_message_is_at_once_and_the_interval_does_not_drift():
    result = run("""
        input: {generate: {mapping: root = counter(), interval: 2s, count: 4}}
        output: {collect: {delay: 500ms}}
    """)
    assert (result.values, result.times) == ([1, 2, 3, 4], [0.5, 2.5, 4.5, 6.5])


def test_missed_ticks_collapse():
    result = run("""
        input: {generate: {mapping: root = counter(), interval: 1s, count: 4}}
        pipeline: {processors: [{sleep: {duration: '${! if this == 1 { "3500ms" } else { "0s" } }'}}]}
    """)
    assert result.times == [3.5, 3.5, 4, 5]


def test_count_cuts_the_last_batch_and_leaves_out_deleted_messages():
    result = run("""
        input:
          generate:
            mapping: root = counter().(n -> if n == 2 { deleted() } else { n })
            interval: ""
            count: 4
            batch_size: 3
    """)
    assert result.batches == [[1, 3], [4, 5]]


def test_messages_are_made_when_their_turn_comes():
    result = run("""
        input: {generate: {mapping: root = timestamp_unix(), interval: "", count: 3}}
        pipeline: {processors: [{sleep: {duration: 10s}}]}
    """)
    assert [value - result.values[0] for value in result.values] == [0, 10, 20]


def test_mapping_that_always_fails_ends_the_run():
    result = run("""input: {generate: {mapping: 'root = throw("no")', count: 1}}""", fails=True)
    assert "10 times in a row" in result.error
