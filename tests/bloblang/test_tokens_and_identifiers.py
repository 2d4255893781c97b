import string
from types import SimpleNamespace

import pytest
import trustme

from streamproc.bloblang import Mapping, MappingError
from streamproc.core.message import Message
from streamproc.core.scope import Scope
from streamproc.core.values import NANOS, Timestamp
from tests.bloblang.results import bentos
from tests.support.bento import needs_bento

SECONDS = 1_800_000_000


@pytest.fixture
def clock():
    stopped = SimpleNamespace(seconds=SECONDS, now=lambda: Timestamp(stopped.seconds * NANOS))
    return stopped


def number(text, alphabet):
    return sum(alphabet.index(digit) * len(alphabet) ** place for place, digit in enumerate(reversed(text)))


def test_identifiers_carry_the_clocks_time(bind, clock):
    ksuid, ulid, hexadecimal, snowflake = bind(
        '[ksuid(), ulid(), ulid("hex", "fast_random"), snowflake_id(7)]', clock=clock
    ).query()
    base62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
    assert number(ksuid, base62) >> 128 == SECONDS - 1_400_000_000
    assert number(ulid[:10], "0123456789ABCDEFGHJKMNPQRSTVWXYZ") == int(hexadecimal[:12], 16) == SECONDS * 1000
    assert int(snowflake) == (SECONDS * 1000 - 1_288_834_974_657) << 22 | 7 << 12


@pytest.mark.parametrize("call", ["ksuid()", "ulid()", "nanoid()", 'nanoid(70, "aé")'])
def test_identifiers_of_one_instant_differ(bind, clock, call):
    assert len(set(bind(f"range(0, 500).map_each({call})", clock=clock).query())) == 500


def test_a_long_nanoid_has_its_length_and_alphabet(bind):
    made = bind('nanoid(130, "aé")').query()
    assert (len(made), set(made)) == (130, {"a", "é"})


def test_snowflakes_rise_across_mappings_a_full_millisecond_and_a_clock_set_back(clock):
    scope = Scope(clock=clock)
    first, second = (Mapping.parse("range(0, 5000).map_each(snowflake_id())").bind(scope) for _ in range(2))
    made = first.query()
    clock.seconds -= 60
    made = [int(each) for each in made + second.query()]
    assert made == sorted(set(made))
    assert {each >> 12 & 1023 for each in made} == {1}


def test_a_token_holds_from_nbf_until_exp(bind, clock):
    claims = f'{{"nbf": {SECONDS + 1}, "exp": {SECONDS + 2}}}'
    mapping = bind(f'{claims}.sign_jwt_hs256("k").parse_jwt_hs256("k").exp', clock=clock)
    with pytest.raises(MappingError, match="not valid yet"):
        mapping.query()
    clock.seconds += 1
    assert mapping.query() == SECONDS + 2
    clock.seconds += 1
    with pytest.raises(MappingError, match="expired"):
        mapping.query()


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ('("""{"alg":"none"}""".encode("base64rawurl") + ".e30.").parse_jwt_es256(this.public_key)', "not signed with"),
        (
            '{}.sign_jwt_es256(this.private_key).replace(".e30.", ".eyB9.").parse_jwt_es256(this.public_key)',
            "not valid",
        ),
        ("{}.sign_jwt_es256(this.public_key)", "a private P-256 key"),
        ("{}.sign_jwt_es384(this.private_key)", "a private P-384 key"),
        ("{}.sign_jwt_rs256(this.private_key)", "a private RSA key"),
    ],
)
def test_a_wrong_token_or_key_is_refused(bind, key_pairs, query, reason):
    with pytest.raises(MappingError, match=reason):
        bind(query).query(Message.of(key_pairs["P256"]))


def test_a_short_secret_is_taken_without_a_warning(bind, recwarn):
    assert bind('this.sign_jwt_hs512("k").parse_jwt_hs512("k")').query(Message(b'{"a":1}')) == {"a": 1}
    assert not recwarn.list


def test_a_certificate_serves_as_the_public_key(bind):
    authority = trustme.CA()
    keys = Message.of({"key": authority.private_key_pem.bytes(), "certificate": authority.cert_pem.bytes()})
    assert bind('{"a": 1}.sign_jwt_es256(this.key).parse_jwt_es256(this.certificate)').query(keys) == {"a": 1}


@needs_bento
@pytest.mark.parametrize(("algorithm", "kind"), [("rs256", "RSA"), ("es512", "P521")])
def test_tokens_pass_to_bento_and_back(bind, key_pairs, algorithm, kind):
    keys = Message.of(key_pairs[kind])
    sign, parse = f"sign_jwt_{algorithm}(this.private_key)", f"parse_jwt_{algorithm}(this.public_key)"
    ours = bind(f'{{"a": 1}}.{sign}').query(keys)
    theirs = bentos(f'root = "{ours}".{parse}.{sign}', keys.data.decode())
    assert bind(f'"{theirs}".{parse}').query(keys) == {"a": 1}
