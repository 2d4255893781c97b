import asyncio

import pytest

from tests.support.http import serve
from tests.support.running import Run, free_port


def asking(url, fields=""):
    return Run.of(f"""
        input: {{numbers: {{count: 3, batch_size: 3}}}}
        pipeline:
          processors:
            - mapping: meta was = this
            - http: {{url: '{url}', retries: 0, {fields}}}
    """)


@pytest.mark.parametrize("parallel", ["false", "true"])
async def test_responses_replace_messages_and_a_failure_is_flagged(parallel):
    def answer(seen):
        return 403 if seen.body == b"2" else {"body": seen.body + b"0", "headers": {"ETag": "e"}}

    async with serve(answer) as server:
        fields = f"parallel: {parallel}, extract_headers: {{include_patterns: [^etag$]}}"
        run = await asking(server.url + "/${! this }", fields).finish()
    assert run.batches == [[10, 2, 30]]
    assert run.messages[0].meta == {"was": 1, "http_status_code": 200, "etag": "e"}
    assert run.messages[1].meta == {"was": 2, "http_status_code": 403}
    assert [bool(message.error) for message in run.messages] == [False, True, False]


async def test_parallel_requests_overlap_and_keep_their_order():
    together = asyncio.Barrier(3)

    async def answer(seen):
        await together.wait()
        await asyncio.sleep(0.06 - 0.02 * int(seen.body))
        return seen.body + b"0"

    async with serve(answer) as server:
        assert (await asking(server.url, "parallel: true").finish()).batches == [[10, 20, 30]]


async def test_parts_of_a_multipart_response_keep_the_metadata_of_their_messages():
    async with serve(lambda seen: {"body": seen.body, "headers": {"Content-Type": seen.headers["Content-Type"]}}) as s:
        run = await asking(s.url, "batch_as_multipart: true").finish()
    assert (len(s.seen), run.batches) == (1, [[1, 2, 3]])
    assert [(m.meta["was"], m.meta["http_status_code"]) for m in run.messages] == [(1, 200), (2, 200), (3, 200)]


async def test_an_unreachable_server_flags_the_messages():
    run = await asking(f"http://127.0.0.1:{free_port()}").finish()
    assert run.values == [1, 2, 3]
    assert all("Connection refused" in message.error.text for message in run.messages)


async def test_only_the_credentials_of_the_config_end_the_run():
    async with serve(401) as server:
        run = await asking(server.url, "headers: {Authorization: '${! @was }'}").finish()
        assert [message.meta["http_status_code"] for message in run.messages] == [401] * 3
        run = await asking(server.url + "/${! this }", "bearer_token: t, parallel: true").finish(fails=True)
    assert "check the credentials" in run.error
