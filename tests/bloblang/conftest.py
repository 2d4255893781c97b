import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from streamproc.bloblang import Mapping
from streamproc.core.scope import Scope


@pytest.fixture
def bind():
    return lambda text, folder=None, **scope: Mapping.parse(text, folder).bind(Scope(**scope))


@pytest.fixture(scope="session")
def key_pairs():
    curves = {"P256": ec.SECP256R1(), "P384": ec.SECP384R1(), "P521": ec.SECP521R1()}
    keys = {"RSA": rsa.generate_private_key(65537, 2048)} | {
        kind: ec.generate_private_key(curve) for kind, curve in curves.items()
    }
    return {
        kind: {
            "private_key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
            "public_key": key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
        }
        for kind, key in keys.items()
    }
