"""Titles as parts of URLs."""

# ruff: noqa: RUF001
import re
from functools import cache

from streamproc.bloblang.library import Example, method

# A language's codes, then how it spells signs and those letters that the general transliteration spells otherwise.
_SPELLINGS = {
    "bg bgr": {"й": "y", "х": "h", "щ": "sht", "Щ": "sh", "ъ": "a", "ь": "y", "ю": "yu", "я": "ya"},
    "cs ces": {"&": "a", "@": "zavinac"},
    "de deu": {"&": "und", "@": "an", "ä": "ae", "ö": "oe", "ü": "ue"},
    "en eng": {"&": "and", "@": "at"},
    "es spa": {"&": "y", "@": "en"},
    "fi fin": {"&": "ja", "@": "at"},
    "fr fra": {"&": "et", "@": "arobase"},
    "el ell gr": {"&": "kai", "β": "v", "ξ": "x", "φ": "f", "χ": "ch"}
    | dict.fromkeys("ηή", "i")
    | dict.fromkeys("υύϋΰ", "y"),
    "hu hun": {},
    "id idn ind": {"&": "dan"},
    "it ita": {"&": "e", "@": "chiocciola"},
    "kk kaz kz": {"&": "jane", "ә": "a", "ғ": "g", "қ": "q", "ң": "n", "ө": "o", "ұ": "u"},
    "nb nob nn nno": {"&": "og", "@": "at", "ø": "oe", "å": "aa"},
    "nl nld": {"&": "en", "@": "at"},
    "pl pol": {"&": "i", "@": "na"},
    "ro rou": {"&": "si"},
    "sl slv": {"&": "in", "đ": "dz"},
    "sv swe": {"&": "och", "@": "snabel a"},
    "tr tur": {"&": "ve", "@": "et"},
}
_LANGUAGES = {code: codes for codes in _SPELLINGS for code in codes.split()}
_EVERYWHERE = {'"': "", "'": "", "’": "", "€": "eu"} | dict.fromkeys("‒–—―", "-")
_GAP = re.compile(r"[^a-z0-9_]+")


@cache
def _table(language: str) -> dict[int, str]:
    spellings = _SPELLINGS[language]
    capitals = {old.upper(): new for old, new in spellings.items() if len(old.upper()) == 1}
    return str.maketrans(_EVERYWHERE | capitals | spellings)


@method(
    Example("root = this.title.slug()", '{"title":"Crème & Sugar!"}', "creme-and-sugar"),
    Example('root = this.title.slug("de")', '{"title":"Käse & Brot"}', "kaese-und-brot"),
)
def slug(text: str, lang: str = "en") -> str:
    """The text as lower-case ASCII words joined by hyphens.

    `lang` decides how `&`, `@` and some letters are spelled: bg, cs, de, el, en, es, fi, fr, hu, id, it, kk, nb, nl,
    nn, pl, ro, sl, sv or tr. Any other is taken as English.
    """
    from text_unidecode import unidecode

    spelled = text.translate(_table(_LANGUAGES.get(lang.lower(), _LANGUAGES["en"])))
    return _GAP.sub("-", unidecode(spelled).lower()).strip("-_")
