"""Corners of the methods for text, patterns, encodings and secrets. The results are Bento's."""

# ruff: noqa: RUF001

import pytest

from streamproc.bloblang import MappingError
from streamproc.core.errors import TextError
from streamproc.core.message import Message
from tests.bloblang.results import FAILS, in_both, text_of

CASES = [
    # Words
    (
        '["hello wORLD", "o\'neil d’arc a.b a_b a-b a..b", "1st x1y _a", "ǆa ßa ΟΔΟΣ 中a a中a"].map_each(this.capitalize())',
        '["Hello World","O\'neil D’arc A.b A_b A-B A..B","1St X1y _A","ǅa Ssa Οδος 中A A中A"]',
    ),
    (
        '["aé".reverse(), "aé".bytes().reverse().encode("hex"), "ab".repeat(-1), "ab".bytes().repeat(2).type()]',
        '["éa","a9c361","","bytes"]',
    ),
    ('["ab".replace_many(["a", "b", "b", "c"]), "aé".replace("", "-")]', '["cc","-a-é-"]'),
    ('"a".replace_all_many(["a"])', FAILS),
    (
        '[[], ["", ""], ["//a", "/b/"], ["a", "..", ".."], ["/", "..", "x"], ["a", ".."]].map_each(this.filepath_join())',
        '["","","/a/b","..","/x","."]',
    ),
    ('["a", "a//b", "/a/", ""].map_each(this.filepath_split())', '[["","a"],["a//","b"],["/a/",""],["",""]]'),
    (
        '["It\'s a \\"x\\" — y’s_z__ ", "Crème ß Привет 北京 € 😀 ½", "-_a--b_-", "день a@b"].map_each(this.slug())',
        '["its-a-x-ys_z","creme-ss-privet-bei-jing-eu-1-2","a-b","den-aatb"]',
    ),
    (
        '["bg", "DEU", "sv", "xx"].map_each(lang -> "& @ Ä Щука щъ".slug(lang))',
        '["a-shuka-shta","und-an-ae-shchuka-shch","och-snabel-a-a-shchuka-shch","and-at-a-shchuka-shch"]',
    ),
    (
        '["el", "kk", "nn", "sl"].map_each(lang -> "& Ξύλο ήβη Қә Åø đ".slug(lang))',
        '["kai-xylo-ivi-k-ao-d","jane-ksulo-ebe-qa-ao-d","og-ksulo-ebe-k-aaoe-d","in-ksulo-ebe-k-ao-dz"]',
    ),
    # Escapes
    ('"a b+~*/é\\xff".escape_url_query()', "a+b%2B~%2A%2F%C3%A9%FF"),
    ('"a+%2B%ff".unescape_url_query().quote()', '"a +\\xff"'),
    ('"100%".unescape_url_query()', FAILS),
    (
        '"\\a\\x00\\x7f\\xff é\\u00a0\\u200b😀\\U000e0001\\"\\\\\'".quote()',
        '"\\a\\x00\\x7f\\xff é\\u00a0\\u200b😀\\U000e0001\\"\\\\\'"',
    ),
    (
        '["`a\\\\n\\r`", "\'x\'", "\'\\\\\'\'", "\'\\"\'", "\'\\\\x41\'", "\'\'", "\\"\\\\101\\\\xc3\\\\xa9\\""].map_each(this.unquote())',
        '["a\\\\n","x","\'","\\"","A","","Aé"]',
    ),
    (
        '["a", "\\"a", "\'ab\'", "\\"\\\\q\\"", "\\"a\\"b\\"", "\\"\\\\\'\\"", "\\"a\\nb\\"", "\\"\\"\\"a\\"\\"\\""].map_each(this.unquote().catch("no"))',
        '["no","no","no","no","no","no","no","no"]',
    ),
    ('"<\'\\"&>".escape_html()', "&lt;&#39;&#34;&amp;&gt;"),
    (
        '"&#1;&#x80;&notit; &amp &amp;lt; &#xFFFF;&nope;&#65;".unescape_html().quote()',
        '"\\x01€¬it; & &lt; \\uffff&nope;A"',
    ),
    (
        '"<p>a &amp; \\"c\\"<script>x<y</script><title>t</title><!-- <b> --> 1 < 2 <textarea><i></textarea>z<a".strip_html()',
        "a &amp; &#34;c&#34; 1 &lt; 2 &lt;i&gt;z",
    ),
    (
        '"<B t=\'>\'>d</b><br /><a href=x>l</a><script>s</script><object><b>o</b></object>".strip_html(["b", "BR", "a", "script"])',
        "<b>d</b><br/>l",
    ),
    ('"<!DOCTYPE html><?x?>a</>b<script/>c<b>d</script>e<<b>i>".strip_html()', "abc&lt;b&gt;de&lt;i&gt;"),
    # Patterns
    (
        '["baaé".re_find_all("a*"), "é".re_find_all(""), "".re_find_all("x*"), "aa".re_find_all("^a")]',
        '[["","aa",""],["",""],[""],["a"]]',
    ),
    (
        '["baaé".re_replace("a*", "-"), "ab cd".re_replace_all("\\\\b", "|"), "a\\nb".re_replace_all("(?m)$", ";")]',
        '["-b-é-","|ab| |cd|","a;\\nb;"]',
    ),
    (
        '["$1x", "${1}x", "$n!", "$$1", "$", "${", "$9", "$01", "$0$2", "\\\\1", "${n", "$é"].map_each(v -> "a".re_replace_all("(?P<n>a)(b)?", v))',
        '["","ax","a!","$1","$","${","","","a","\\\\1","${n",""]',
    ),
    (
        '["a".re_find_all_submatch("(a)|(b)"), "x".re_find_object("a"), "x".re_find_all_object("a")]',
        '[[["a","a",""]],{},[]]',
    ),
    ('["a".bytes().re_find_object("(?<n>a)"), "a".bytes().re_find_all("a")]', '[{"0":"YQ==","n":"YQ=="},["a"]]'),
    (
        '["é".re_match("^.$"), "é".re_match("\\\\w"), "É".re_match("(?i)é"), "a\\n".re_match("a$")]',
        "[true,false,true,false]",
    ),
    ('"aa".re_match("(a)\\\\1")', FAILS),
    ('5.re_match("5")', FAILS),
    # Bytes
    (
        '["base64", "base64url", "base64rawurl", "hex", "ascii85", "z85"].map_each(s -> "\\x00\\x00\\x00\\x00\\xfb\\xff\\xfe?".encode(s))',
        '["AAAAAPv//j8=","AAAAAPv__j8=","AAAAAPv__j8","00000000fbfffe3f","zqu?X[","00000}#uTW"]',
    ),
    (
        '["QQ==", "Q\\r\\nQ==", "QR==", "QQ", "QQ=", "QUJD====", "Q Q==", "-_8=", ""].map_each(this.decode("base64").encode("hex").catch("no"))',
        '["41","41","41","no","no","no","no","no",""]',
    ),
    (
        '["-_8", "-_8=", "+/8", "Q"].map_each(t -> ["base64url", "base64rawurl"].map_each(s -> t.decode(s).encode("hex").catch("no")))',
        '[["no","fbff"],["fbff","no"],["no","no"],["no","no"]]',
    ),
    ('["aF", "a", "a f"].map_each(this.decode("hex").encode("hex").catch("no"))', '["af","no","no"]'),
    ('["z 5l", "5", "~"].map_each(this.decode("ascii85").encode("hex").catch("no"))', '["0000000041","no","no"]'),
    (
        '["HelloWorld".decode("z85").encode("hex"), "Hell".decode("z85").catch("no"), "abc".encode("z85").catch("no")]',
        '["864fd26fb559f75b","no","no"]',
    ),
    (
        '["gzip", "pgzip", "zlib", "flate", "lz4", "snappy", "zstd"].map_each(a -> "é".compress(a).decompress(a).string())',
        '["é","é","é","é","é","é","é"]',
    ),
    ('"plain".decompress("gzip")', FAILS),
    ('"a".encode("base32")', FAILS),
    ('["xxhash64", "fnv32"].map_each(a -> "pear".hash(a).string())', '["16441169724966315442","1458667065"]'),
    (
        '["IEEE", "Castagnoli", "Koopman"].map_each(p -> "pear".hash(algorithm: "crc32", polynomial: p).encode("hex"))',
        '["c68a3cbd","c3a365b4","9e121d3b"]',
    ),
    (
        '["sha1", "sha256", "sha512", "hmac-sha1", "hmac_sha256", "hmac_sha512"].map_each(a -> "pear".hash(a, "k").slice(0, 4).encode("hex"))',
        '["3e2bf5fa","97cfbe87","0feb729e","a5c46123","3318b345","32bcc5ed"]',
    ),
    ('"a".hash("hmac_sha1")', FAILS),
    (
        '["ctr", "cbc", "ofb"].map_each(s -> "b".repeat(32).encrypt_aes(s, "k".repeat(24), "i".repeat(16)).slice(24).encode("hex"))',
        '["efd182d023d4edf0","981a1646b02724db","f7c8c70fa8f1a647"]',
    ),
    (
        '["ctr", "cbc", "ofb"].map_each(s -> "b".repeat(16).decrypt_aes(s, "k".repeat(32), "i".repeat(16)).slice(12).encode("hex"))',
        '["6fbf32e5","9a933ab0","6fbf32e5"]',
    ),
    ('"short".encrypt_aes("cbc", "k".repeat(16), "i".repeat(16))', FAILS),
    ('"b".repeat(20).decrypt_aes("gcm", "k".repeat(16), "i".repeat(12))', FAILS),
    (
        '{"b": "<é>", "a": 1.0}.sign_jwt_hs256("k")',
        "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJhIjoxLCJiIjoiXHUwMDNjw6lcdTAwM2UifQ.BxDsYi2QKqMHpp6QXkI_ad5dkAyiQqcmMK1Bmj12lFA",
    ),
    (
        '[{"exp": 1}, {"exp": 0}, {"exp": "x"}, {"nbf": 99999999999}, {"iat": 99999999999, "aud": "x", "sub": 1}].map_each(this.sign_jwt_hs384("k").parse_jwt_hs384("k").catch("no"))',
        '["no",{"exp":0},"no","no",{"aud":"x","iat":99999999999,"sub":1}]',
    ),
    ('{}.sign_jwt_hs256("k").parse_jwt_hs512("k")', FAILS),
    ('{}.sign_jwt_hs256("k").parse_jwt_hs256("other")', FAILS),
    (
        '[71, 72, 80].map_each(n -> "a".repeat(n).compare_bcrypt("$2b$04$I/CZyJDF65TF8wgbGXRhjOes4Z68kpWw/G1xJZpBv1frrHvj0x8Z."))',
        "[false,true,true]",
    ),
    ('"a".compare_bcrypt("$2b$04$short")', FAILS),
    (
        '["a", "b", ""].map_each(this.compare_argon2("$argon2i$v=19$m=64,t=1,p=1$/MZ/JA5qrUo$8+Oh0PcD8vbO1cUa"))',
        "[true,false,false]",
    ),
    ('"a".compare_argon2("$argon2d$v=19")', FAILS),
]


@in_both
@pytest.mark.parametrize(("query", "expected"), CASES)
def test_gives_bentos_result(side, query, expected):
    assert text_of(query, side) == expected


@pytest.mark.parametrize(
    ("query", "expected"), [("[].bytes()", b"[]"), ('"a".compress("gzip", 99).decompress("gzip")', b"a")]
)
def test_differs_from_bento_as_documented(bind, query, expected):
    assert bind(query).query() == expected


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ('"ab".repeat(9223372036854775807)', "longer than 134217728"),
        ('"a".repeat(20000).replace_all("a", "b".repeat(20000))', "longer than 134217728"),
        ('"a".replace_all_many(["a", "a".repeat(20000), "a", "a".repeat(20000)])', "longer than 134217728"),
        ('"a".compare_bcrypt("$2b$31$" + "a".repeat(53))', "at most 16"),
        ('"a".compare_argon2("$argon2id$v=19$m=4000000000,t=1,p=1$c2FsdHNhbHQ$c2FsdHNhbHQ")', "at most 2097152"),
        ('"a".compare_argon2("$argon2id$v=19$m=64,t=4000000000,p=1$c2FsdHNhbHQ$c2FsdHNhbHQ")', "at most 8388608"),
        ('"a".encrypt_aes("gcm", "k".repeat(16), "short")', "the iv for gcm has 12 bytes"),
        ('"a b".decode("base64")', "not base64: it has an unexpected character at position 1"),
    ],
)
def test_a_refusal_names_its_cause(bind, query, reason):
    with pytest.raises(MappingError, match=reason):
        bind(query).query()


@pytest.mark.parametrize("call", ['re_replace_all("a", "$0$0")', 'compress("gzip").decompress("gzip")'])
def test_growth_stops_at_the_limit(bind, monkeypatch, call):
    mapping = bind(f"this.{call}")
    monkeypatch.setattr("streamproc.bloblang.stdlib.strings.MAX_LENGTH", 100)
    monkeypatch.setattr("streamproc.bloblang.stdlib.encodings.MAX_LENGTH", 100)
    assert mapping.query(Message(b'"%s"' % (b"a" * 50)))
    with pytest.raises(MappingError, match="than 100"):
        mapping.query(Message(b'"%s"' % (b"a" * 101)))


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ('this.re_match("(")', "missing"),
        ('this.hash("sha-256")', "expected one of md5, sha1, sha256"),
        ('this.encrypt_aes("ctr", "short", this.iv)', "16, 24 or 32 bytes"),
        ('this.sign_jwt_rs256("not a key")', "a private RSA key in PEM form"),
        ("snowflake_id(1024)", "from 0 to 1023"),
        ("nanoid(1000000000)", "from 1 to 65536"),
    ],
)
def test_a_wrong_constant_is_reported_before_any_message(bind, query, reason):
    with pytest.raises(TextError, match=reason):
        bind(query)


@pytest.mark.parametrize("opening", ["<a ", "<!--", "<a b='", "</", "<script>"])
def test_markup_that_never_closes_leaves_no_tag(bind, opening):
    assert bind("content().strip_html()").query(Message(b"x" + opening.encode() * 50_000)) == b"x"
