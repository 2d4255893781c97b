"""What would be too slow for Bloblang to work out at start-up: the parser's tables and the library's index."""

import json
from hashlib import sha256

from lark import Lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

from streamproc.bloblang import library
from streamproc.bloblang.parser import TABLES


def bloblang_tables() -> dict[str, str]:
    return {"streamproc/bloblang/tables.json": _parser_tables(), "streamproc/bloblang/stdlib/index.json": _index()}


def _parser_tables() -> str:
    grammar = TABLES.with_name("grammar.lark").read_text(encoding="utf-8")
    digest = sha256(grammar.encode()).hexdigest()
    # lark numbers its states differently in each run, so tables made from this grammar are kept as they are.
    if TABLES.exists() and digest in (kept := TABLES.read_text(encoding="utf-8")):
        return kept
    parser = Lark(grammar, parser="lalr", lexer="basic", start=["mapping", "query"], keep_all_tokens=True)
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    return json.dumps({"grammar": digest, "data": data, "memo": memo}, separators=(",", ":")) + "\n"


def _index() -> str:
    topics = {
        f"{declaration.kind} {name}": declaration.topic
        for declaration in library.declarations()
        for name in declaration.names
        if declaration.topic
    }
    return json.dumps(topics, indent=0, sort_keys=True) + "\n"
