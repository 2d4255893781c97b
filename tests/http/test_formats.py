"""URLs, multipart bodies and header values, without a connection."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamproc.clients.http import multipart
from streamproc.clients.http.headers import retry_after
from streamproc.clients.http.urls import Url
from streamproc.core.metadata import ExcludeMetadata
from streamproc.plugin import Context, Message, Timestamp


def filled(template, value):
    return Url(template.replace("X", "${! @x }")).locator(Context())([Message(b"", {"x": value})])


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("http://a.test/X", "é #1\r\n100%", "http://a.test/%C3%A9%20%231%0D%0A100%25"),
        ("http://a.test/?q=X&n=1", "salt&pepper", "http://a.test/?q=salt%26pepper&n=1"),
        ("http://a.test/?q=X", "a%2Bb+c", "http://a.test/?q=a%2Bb+c"),
        ("http://a.test/?n=1X", "&page=2", "http://a.test/?n=1&page=2"),
        ("http://a.testX", "/b?c=d", "http://a.test/b?c=d"),
        ("https://X.a.test:443/", "eu", "https://eu.a.test/"),
        ("http://[::1]:X/", "81", "http://[::1]:81/"),
        ("X", "HTTP://B.test/c", "http://b.test/c"),
    ],
)
def test_values_fill_their_place_in_a_url(template, value, expected):
    assert filled(template, value).text == expected


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("http://a.testX", ".b.test/"),
        ("http://a.testX", "@b.test/"),
        ("http://a.testX", ":81/"),
        ("http://a.test:X/", "1@b.test"),
        ("http://X.a.test/", "b.test/"),
        ("http://a-X/", "1.b.test"),
        ("X://a.test/", "http://b.test/?"),
        ("http://a.test/users/X", "../admin"),
        ("http://a.test/users/X", "%2e%2E/admin"),
    ],
)
def test_values_cannot_leave_the_typed_host_or_path(template, value):
    with pytest.raises(ValueError, match="would lead"):
        filled(template, value)


@given(st.lists(st.lists(st.sampled_from([b"\r", b"\n", b"--", b"a", b"\xff"])).map(b"".join)))
def test_any_batch_survives_as_multipart(payloads):
    assert multipart.split(*multipart.join(([], payload) for payload in payloads)) == payloads


def test_multipart_as_others_write_it():
    body = b"preamble\n--b \nContent-Transfer-Encoding: quoted-printable\n\na=3Db\n--bx\n--b\nA: b\n\n--b--"
    assert multipart.split('Multipart/Mixed; boundary="b"', body) == [b"a=b\n--bx", b""]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("7", 7), ("Mon, 04 Jan 2027 09:00:30 GMT", 30), ("Mon Jan  4 09:01:00 2027", 60), ("soon", 0), ("-1", 0)],
)
def test_retry_after_in_each_form(value, seconds):
    assert retry_after(value, Timestamp.of(datetime(2027, 1, 4, 9, tzinfo=UTC))) == seconds


def test_excluded_metadata_is_left_out():
    assert ExcludeMetadata(exclude_prefixes=["a_"]).select({"a_1": 1, "b": 2}) == {"b": 2}
