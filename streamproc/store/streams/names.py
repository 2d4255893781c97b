"""The names of streams and tables. They are keys in the catalog, and never part of a path."""

import re
from functools import lru_cache

LONGEST = 200

_OTHER = re.compile(r"\W")


@lru_cache(maxsize=1024)
def normalised(name: str) -> str:
    """Lower case, with `_` for all but letters and digits. Raises `ValueError` if it is empty or too long."""
    if not 0 < len(name) <= LONGEST:
        raise ValueError(f"a name has 1 to {LONGEST} characters, and this one has {len(name)}")
    return _OTHER.sub("_", name.lower())
