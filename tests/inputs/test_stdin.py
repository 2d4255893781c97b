import gzip
import subprocess

from tests.support.running import started, streamproc, write_config


def test_codec_and_gzip():
    done = streamproc("-c", write_config("input: {stdin: {codec: csv}}"), stdin=gzip.compress(b"a\r\n1\r\n"))
    assert done.stdout == b'{"a":"1"}\n'


def test_short_line_comes_out_before_the_next_is_typed():
    with started("-c", write_config("input: {stdin: {}}"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for line in "a\n", "\n", "b\r\n":
            process.stdin.write(line)
            process.stdin.flush()
            assert process.stdout.readline() == line.replace("\r", "")
