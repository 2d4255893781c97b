"""Digests, checksums and hashed passwords."""

import hashlib
import hmac
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated

from streamproc.bloblang.choices import one_of
from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, method
from streamproc.core.extras import Extra

# A hash names its own cost, and may come from a message.
MAX_BCRYPT_COST = 16
MAX_ARGON2_KIB = 2 * 2**20
MAX_ARGON2_WORK = 8 * 2**20
"""Memory in KiB times passes."""
MAX_ARGON2_LANES = 255

_KEYED = {f"hmac{sign}{digest}": digest for sign in "_-" for digest in ("sha1", "sha256", "sha512")}
_ALGORITHMS = ("md5", "sha1", "sha256", "sha512", "xxhash64", "crc32", "fnv32", *_KEYED)
_POLYNOMIALS = {"IEEE": 0x04C11DB7, "Castagnoli": 0x1EDC6F41, "Koopman": 0x741B8CD7}
_BCRYPT = re.compile(rb"\$2[abxy]\$(\d\d)\$[./A-Za-z0-9]{53}")
_ARGON2 = re.compile(rb"\$argon2(id?)\$v=\d+\$m=(\d{1,10}),t=(\d{1,10}),p=(\d{1,10})(?:\$[A-Za-z0-9+/]+){2}")


@cache
def _crc32(polynomial: str) -> Callable[[bytes], int]:
    from anycrc import CRC

    ones = 2**32 - 1
    crc: Callable[[bytes], int] = CRC(
        width=32, poly=_POLYNOMIALS[polynomial], init=ones, refin=True, refout=True, xorout=ones
    ).calc
    return crc


def _fnv32(data: bytes) -> int:
    digest = 0x811C9DC5
    for byte in data:
        digest = (digest * 0x01000193 & 0xFFFFFFFF) ^ byte
    return digest


@method(
    Example('root = this.id.hash("md5").encode("hex")', '{"id":"abc"}', "900150983cd24fb0d6963f7d28e17f72"),
    Example('root = this.id.hash("hmac_sha256", "a key").length()', '{"id":"abc"}', "32"),
)
def hash_(
    data: bytes,
    algorithm: Annotated[str, one_of(_ALGORITHMS)],
    key: bytes | None = None,
    polynomial: Annotated[str, one_of(_POLYNOMIALS)] = "IEEE",
) -> bytes:
    """The digest of the data, as bytes.

    `algorithm` is `md5`, `sha1`, `sha256` or `sha512`; `hmac_sha1`, `hmac_sha256` or `hmac_sha512`, which need a `key`;
    `crc32`, whose `polynomial` is `IEEE`, `Castagnoli` or `Koopman`; or `xxhash64` or `fnv32`, which give the decimal
    digits of a number.
    """
    if algorithm in _KEYED:
        if not key:
            raise MappingError(f"{algorithm} needs a key as the second argument")
        return hmac.digest(key, data, _KEYED[algorithm])
    if algorithm == "crc32":
        return _crc32(polynomial)(data).to_bytes(4)
    if algorithm == "fnv32":
        return b"%d" % _fnv32(data)
    if algorithm == "xxhash64":
        import xxhash

        return b"%d" % xxhash.xxh64_intdigest(data)
    return hashlib.new(algorithm, data, usedforsecurity=False).digest()


@method(
    Example(
        "root = this.typed.compare_bcrypt(this.stored)",
        '{"typed":"sesame","stored":"$2b$04$iMmegFye.w957JY0SKT8w.YiCw1Xr4XEd6Lm5uqY7flKzZkPMwTrC"}',
        "true",
    ),
    extra=Extra("crypto", "bcrypt"),
)
def compare_bcrypt(secret: bytes, hashed_secret: bytes) -> bool:
    """Whether `hashed_secret` is a bcrypt hash of the text, of which only the first 72 bytes count."""
    import bcrypt

    if not (parts := _BCRYPT.match(hashed_secret)):
        raise MappingError("expected a bcrypt hash: 60 characters that start like $2b$10$")
    if int(parts[1]) > MAX_BCRYPT_COST:
        raise MappingError(f"the cost of a bcrypt hash can be at most {MAX_BCRYPT_COST}")
    return bcrypt.checkpw(secret[:72], parts[0])


@method(
    Example(
        "root = this.typed.compare_argon2(this.stored)",
        '{"typed":"sesame","stored":"$argon2id$v=19$m=64,t=1,p=1$nm+DbQPLDQo$WHm5uYKuB68cBx5J"}',
        "true",
    ),
    extra=Extra("crypto", "argon2"),
)
def compare_argon2(secret: bytes, hashed_secret: bytes) -> bool:
    """Whether `hashed_secret` is an Argon2i or Argon2id hash of the text. Empty text never matches."""
    from argon2 import exceptions, low_level

    if not secret:
        return False
    if not (parts := _ARGON2.fullmatch(hashed_secret)):
        raise MappingError("expected an Argon2 hash, like $argon2id$v=19$m=65536,t=3,p=4$SALT$DIGEST")
    memory, passes, lanes = map(int, parts.groups()[1:])
    if memory > MAX_ARGON2_KIB or memory * passes > MAX_ARGON2_WORK or lanes > MAX_ARGON2_LANES:
        raise MappingError(
            f"in an Argon2 hash, m can be at most {MAX_ARGON2_KIB}, m times t at most {MAX_ARGON2_WORK}, "
            f"and p at most {MAX_ARGON2_LANES}"
        )
    try:
        return low_level.verify_secret(hashed_secret, secret, low_level.Type[parts[1].decode().upper()])
    except exceptions.VerifyMismatchError:
        return False
