"""AES."""

from typing import Annotated, Any

from streamproc.bloblang.choices import one_of
from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, Prepare, method
from streamproc.core.extras import Extra
from streamproc.core.json import to_text

CRYPTOGRAPHY = Extra("crypto", "cryptography")

_BLOCK = 16
_IV_LENGTHS = {"ctr": _BLOCK, "gcm": 12, "cbc": _BLOCK, "ofb": _BLOCK}


def _checked_key(key: bytes) -> bytes:
    if len(key) not in (16, 24, 32):
        raise MappingError(f"an AES key has 16, 24 or 32 bytes, and this one has {len(key)}")
    return key


Scheme = Annotated[str, one_of(_IV_LENGTHS)]
Key = Annotated[bytes, Prepare(bytes, _checked_key)]


def _gcm(data: bytes, key: bytes, iv: bytes, encrypt: bool) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return AESGCM(key).encrypt(iv, data, None) if encrypt else AESGCM(key).decrypt(iv, data, None)
    except InvalidTag:
        raise MappingError("the data was changed, or was encrypted with another key or iv") from None


def _aes(data: bytes, scheme: str, key: bytes, iv: bytes, encrypt: bool) -> bytes:
    from cryptography.hazmat.decrepit.ciphers.modes import OFB
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    if len(iv) != _IV_LENGTHS[scheme]:
        raise MappingError(f"the iv for {scheme} has {_IV_LENGTHS[scheme]} bytes, and this one has {len(iv)}")
    if scheme == "gcm":
        return _gcm(data, key, iv, encrypt)
    if scheme == "cbc" and len(data) % _BLOCK:
        raise MappingError(f"cbc adds no padding and takes a multiple of {_BLOCK} bytes, not {len(data)}")
    mode: Any = {"ctr": modes.CTR, "cbc": modes.CBC, "ofb": OFB}[scheme]
    cipher = Cipher(algorithms.AES(key), mode(iv))
    stream = cipher.encryptor() if encrypt else cipher.decryptor()
    result: bytes = stream.update(data) + stream.finalize()
    return result


@method(
    Example(
        'root = this.pin.encrypt_aes("gcm", "sixteen byte key", this.nonce).encode("hex")',
        '{"pin":"1234","nonce":"message-0001"}',
        "cf5ed288744174345c5d64360e1538cb45888e62",
    ),
    extra=CRYPTOGRAPHY,
)
def encrypt_aes(data: bytes, scheme: Scheme, key: Key, iv: bytes) -> str:
    """The data encrypted in the mode `gcm`, `ctr`, `cbc` or `ofb`. `encode` the result before putting it in JSON.

    `key` has 16, 24 or 32 bytes. `iv` has 12 for `gcm` and 16 for the others; never use one twice with the same key.
    `cbc` takes a multiple of 16 bytes.
    """
    return to_text(_aes(data, scheme, key, iv, encrypt=True))


@method(
    Example(
        'root = this.pin.decode("hex").decrypt_aes("gcm", "sixteen byte key", this.nonce)',
        '{"pin":"cf5ed288744174345c5d64360e1538cb45888e62","nonce":"message-0001"}',
        "1234",
    ),
    extra=CRYPTOGRAPHY,
)
def decrypt_aes(data: bytes, scheme: Scheme, key: Key, iv: bytes) -> bytes:
    """The bytes that `encrypt_aes` was given. Only `gcm` notices a wrong key or changed data."""
    return _aes(data, scheme, key, iv, encrypt=False)
