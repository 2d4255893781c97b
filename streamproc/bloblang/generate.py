"""Writes what would be too slow to work out at start-up: the parser's tables and the library's index.

Run `python -m streamproc.bloblang.generate` after changing the grammar or adding a function or method.
"""

import json
from hashlib import sha256
from pathlib import Path

from lark import Lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

from streamproc.bloblang import library
from streamproc.bloblang.parser import TABLES

GRAMMAR = Path(__file__).with_name("grammar.lark")


def grammar_digest() -> str:
    return sha256(GRAMMAR.read_text(encoding="utf-8").encode()).hexdigest()


def tables_are_current() -> bool:
    return TABLES.exists() and json.loads(TABLES.read_bytes())["grammar"] == grammar_digest()


def tables() -> str:
    grammar = GRAMMAR.read_text(encoding="utf-8")
    parser = Lark(grammar, parser="lalr", lexer="basic", start=["mapping", "query"], keep_all_tokens=True)
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    return json.dumps({"grammar": grammar_digest(), "data": data, "memo": memo}, separators=(",", ":")) + "\n"


def index() -> str:
    topics = {
        f"{declaration.kind} {name}": declaration.topic
        for declaration in library.declarations()
        for name in declaration.names
        if declaration.topic
    }
    return json.dumps(topics, indent=0, sort_keys=True) + "\n"


if __name__ == "__main__":
    # lark numbers its states differently in each run, so tables that are current are left alone.
    if not tables_are_current():
        TABLES.write_text(tables(), encoding="utf-8")
    library.INDEX.write_text(index(), encoding="utf-8")
