"""Bento's `auth` block: NKeys and user JWTs."""

import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from streamproc.plugin import FatalError, Problem, Secret, Settings, describe

_SEED = re.compile(r"\bS[OAU][A-Z2-7]{56}\b")
_JWT = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]+")


class Auth(Settings):
    nkey_file: str = ""
    """A file with the seed of an NKey."""

    user_credentials_file: str = ""
    """A file with a user's JWT and its seed, as `nsc` writes it."""

    user_jwt: Secret = Secret("")
    """A user's JWT, which needs `user_nkey_seed`."""

    user_nkey_seed: Secret = Secret("")
    """The seed that belongs to `user_jwt`."""

    def problems(self) -> Iterable[Problem]:
        if bool(self.user_jwt) != bool(self.user_nkey_seed):
            yield Problem("user_jwt and user_nkey_seed go together", hint="set both, or neither")
        if sum(map(bool, (self.nkey_file, self.user_credentials_file, self.user_jwt))) > 1:
            yield Problem("only one of nkey_file, user_credentials_file and user_jwt can be set")

    def options(self) -> dict[str, Any]:
        """The client's arguments. Reads files, and raises `FatalError` if they will not do."""
        path = self.nkey_file or self.user_credentials_file
        if not (path or self.user_jwt):
            return {}
        import nkeys

        origin = path or "auth.user_jwt and auth.user_nkey_seed"
        try:
            text = Path(path).expanduser().read_text() if path else f"{self.user_jwt}\n{self.user_nkey_seed}"
            seed = _find(_SEED, text, "NKey seed")
            if self.nkey_file:
                return {"nkeys_seed_str": seed}
            jwt, key = _find(_JWT, text, "JWT").encode(), nkeys.from_seed(seed.encode())
        except (OSError, ValueError, nkeys.NkeysError) as error:
            raise FatalError(f"cannot load the NATS credentials in {origin}: {describe(error)}") from None
        return {"user_jwt_cb": lambda: jwt, "signature_cb": lambda nonce: b64encode(key.sign(nonce.encode()))}


def _find(pattern: re.Pattern[str], text: str, what: str) -> str:
    if found := pattern.search(text):
        return found[0]
    raise ValueError(f"there is no {what}")
