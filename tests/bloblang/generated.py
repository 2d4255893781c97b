"""Seeded mappings and documents: every construct of the language, and calls drawn from the library's declarations."""

import json
import random
import re

from streamproc.bloblang import library
from streamproc.bloblang.signatures import REQUIRED
from streamproc.core.json import encode
from streamproc.core.values import Timestamp

INTEGERS = [0, 1, 2, 3, -1, -2, 7, 10, 255, 65536, 1700000000, 2**53 + 1, 2**63 - 1, -(2**63) + 1]
FLOATS = [0.5, -0.5, 2.5, -1.5, 0.1, 123456.75, 0.001]
EXTREMES = [1234567.5, 0.00001, 1e21]
"""In documents only: Bento spells them differently when it has not read them from one."""
TEXTS = [
    "",
    "a",
    "b",
    "Ab c",
    "a,b,,c",
    " pad\t",
    "héllo",
    "ΔΣ ß",
    "日本語",
    "😀",
    "12",
    "-1.5",
    "true",
    "a.b",
    "<&>\n",
]
TEXTS += ['{"a":1}', "2024-02-29T23:59:59.123456789+01:00"]
KEYS = ["a", "b", "k", "x.y", "é"]
FIELDS = {"s": str, "t": str, "n": int, "m": int, "f": float, "b": bool, "l": list, "o": dict, "z": type(None)}
KINDS = [str, str, int, int, float, bool, list, dict, bytes, Timestamp, type(None)]
SIGNS = ["+", "-", "*", "/", "%", "==", "!=", "<", "<=", ">", ">=", "&&", "||", "|"]

# They are random, read the clock or the machine, or give the wording of an error.
UNREPEATABLE = re.compile(
    r"now|timestamp_unix.*|random_int|uuid.*|ulid|ksuid|nanoid|snowflake_id|fake|file|file_rel.*|env|hostname|"
    r"count|counter|error|error_source.*|tracing.*|flow_id|cache_.*|geoip.*|sign_jwt_es.*|compare_(argon2|bcrypt)"
)
SIZED, SIZES = {"range", "repeat"}, ["0", "1", "3", "10", "-2", "2.5", "this.z", "this.l.length()"]
"""Bento has no limit on them, and would fill the memory."""
UNORDERED = {"values", "key_values", "json_path"}
"""Bento gives their elements in any order."""


def written(value):
    """A value as a literal."""
    if type(value) is list:
        return f"[{', '.join(map(written, value))}]"
    if type(value) is dict:
        return "{" + ", ".join(f"{written(key)}: {written(item)}" for key, item in value.items()) + "}"
    text = f"{value:.5f}" if type(value) is float else json.dumps(value, ensure_ascii=False)
    return f"({text})" if text.startswith("-") else text


def _parts(value):
    yield value
    for item in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from _parts(item)


def samples(declaration):
    """The values in a declaration's examples, which are the kind that it makes sense of."""
    found = []
    for example in declaration.examples:
        for text in [example.input, *re.findall(r'"(?:[^"\\]|\\.)*"', example.mapping)]:
            try:
                found += _parts(json.loads(text))
            except ValueError:
                found.append(text)
    return found


class Generator:
    def __init__(self, seed, declarations):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.declarations = [each for each in declarations if not each.options.get("inline")]
        self.names, self.variables, self.maps = [], [], []

    def chance(self, odds):
        return self.random.random() < odds

    def some(self, make, most=3):
        return [make() for _ in range(self.random.randint(0, most))]

    def value(self, kind=None, depth=2):
        kind = kind or self.pick(KINDS if depth > 0 else [str, int, float, bool])
        if kind in (list, dict):
            inner = self.pick([None, None, int, str, dict if depth > 1 else float])
            items = self.some(lambda: self.value(inner, depth - 1), 4)
            return items if kind is list else dict(sorted({self.pick(KEYS): item for item in items}.items()))
        if kind is int and self.chance(0.6):
            return self.random.randint(-2, 4)
        return self.pick({int: INTEGERS, float: FLOATS, bool: [True, False], type(None): [None]}.get(kind, TEXTS))

    def document(self):
        if self.chance(0.03):
            return self.pick(["not json", "[1,2]", "null", "5"])
        fields = {key: self.value(None if self.chance(0.1) else kind) for key, kind in sorted(FIELDS.items())}
        if self.chance(0.1):
            fields["f"] = self.pick(EXTREMES)
        return encode({key: item for key, item in fields.items() if self.chance(0.95)}).decode()

    def leaf(self, kind):
        if kind is bytes:
            return f"{self.leaf(str)}.bytes()"
        if kind is Timestamp:
            return self.pick([written(TEXTS[-1]), "1700000000", "1.5", f'{written(TEXTS[-1])}.ts_tz("UTC")'])
        if (self.names or self.variables) and self.chance(0.35):
            name = self.pick(self.names or self.variables)
            return name + self.pick(["", "", "", ".value", ".a"])
        if self.chance(0.4):
            return written(self.value(kind))
        if self.chance(0.12):
            odd = ["this", "this.nope", "this.l.0", "this.l.1.a", 'this.o."x.y"', 'this.l."*".a', "this.o.a", "@k", "@"]
            return self.pick([*odd, '"""a\\n"b" """', r'"\u00e9\t\x41"', "$v", 'json("o.a")', "this.o.(a | b | k)"])
        return self.pick(["this.", "this.", ""]) + self.pick([key for key in FIELDS if kind in (None, FIELDS[key])])

    def query(self, depth, kind=None):
        """An expression about a value that it is handed."""
        name = self.pick(["this", f"p{len(self.names)}", f"p{len(self.names)}"])
        self.names.append(name)
        body = self.expression(kind, depth)
        self.names.pop()
        return body if name == "this" else f"{name} -> {body}"

    def operand(self, kind, depth):
        text = self.expression(kind, depth)
        return text if re.fullmatch(r"[a-z.]+", text) else f"({text})"

    def argument(self, wanted, known, depth):
        if wanted.arity:
            return self.query(depth + 1, self.pick([bool, None]))
        kind = self.pick(wanted.classes) if wanted.classes and self.chance(0.95) else None
        fitting = [each for each in known if kind in (None, type(each)) or (kind, type(each)) == (bytes, str)]
        if fitting and self.chance(0.5):
            return written(self.pick(fitting))
        return self.operand(self.pick([kind, str]) if kind is bytes else kind, depth)

    def call(self, declaration, depth):
        signature, known = declaration.signature, samples(declaration)
        sized = declaration.name in SIZED
        named, arguments = self.chance(0.2) and not any(each.variadic for each in signature.parameters), []
        for parameter in signature.parameters:
            if parameter.variadic:
                arguments += self.some(lambda: self.argument(parameter.type, known, depth))  # noqa: B023
            elif parameter.default is REQUIRED or self.chance(0.5):
                given = self.pick(SIZES) if sized else self.argument(parameter.type, known, depth)
                arguments.append(f"{parameter.name}: " * named + given)
            elif not named:
                break
        text = f"{self.pick(declaration.names)}({', '.join(arguments)})"
        if declaration.name == "set":
            # Bento's changes the object that it is given, even a literal, so it gets a copy.
            return f"this.o.string().parse_json(true).{text}"
        if declaration.name == "compress":
            # The bytes differ, so what must agree is whether it fails and what they hold.
            text += f".decompress({arguments[0]})"
        if declaration.name in UNORDERED:
            text += ".sort_by(each -> [each].string())"
        return f"{self.argument(signature.receiver, known, depth)}.{text}" if signature.receiver else text

    def chain(self, kind, depth):
        signs = {bool: SIGNS[5:13], str: ["+", "|"], int: SIGNS[:5], float: SIGNS[:5]}.get(kind, SIGNS)
        inner = self.pick([int, float, str, bool, None]) if kind in (bool, None) else kind
        text = self.pick(["", "", "", "!" if inner is bool else "-"]) + self.operand(inner, depth)
        for _ in range(self.pick([1, 1, 1, 2, 3])):
            text += f" {self.pick(signs if self.chance(0.9) else SIGNS)} {self.operand(inner, depth)}"
        return text

    def match(self, kind, depth):
        def case():
            pattern = written(self.value()) if self.chance(0.5) else self.operand(bool, depth)
            return f"{pattern} => {self.expression(kind, depth)}"

        subject = self.pick(["", self.operand(None, depth)])
        self.names.append("this")
        cases = [case(), *self.some(case, 2), *self.some(lambda: f"_ => {self.expression(kind, depth)}", 1)]
        self.names.pop()
        return f"match {subject} {{\n" + self.pick([",", "\n", ", # why\n"]).join(cases) + "\n}"

    def branches(self, body, depth):
        arms = [f"if {self.operand(bool, depth)} {{\n{body()}\n}}" for _ in range(self.pick([1, 1, 2]))]
        return " else ".join(arms + self.some(lambda: f"{{\n{body()}\n}}", 1))

    def expression(self, kind, depth):
        if depth <= 0 or self.chance(0.15):
            return self.leaf(kind)
        depth -= 1

        def part(kind=None):
            return self.operand(kind, depth)

        def element():
            return self.pick(["deleted()", "nothing()"]) if self.chance(0.1) else self.expression(None, depth)

        def bound():
            return self.pick(["", "1", "-1", "2", self.leaf(int)])

        fitting = [each for each in self.declarations if kind in (None, *each.signature.result.classes)]
        forms = [
            *[lambda: self.call(self.pick(fitting or self.declarations), depth)] * 4,
            *[lambda: self.chain(kind, depth)] * 4,
            lambda: self.match(kind, depth),
            lambda: self.branches(lambda: self.expression(kind, depth), depth),
            lambda: f"{part(kind)}.{self.pick(['or', 'catch'])}(_ -> {self.leaf(kind)})".replace(".or(_ -> ", ".or("),
            lambda: f"{part()}.{self.pick(['', 'map'])}({self.query(depth, kind)})",
            lambda: f"{part(kind)}.{self.pick(['from(0)', 'from(-1)', 'from(5)', 'from_all()'])}",
            lambda: f'{part()}.apply("{self.pick(self.maps)}")' if self.maps else self.leaf(kind),
        ]
        if kind in (None, list, str):
            forms.append(lambda: f"{part(self.pick([list, str, bytes]))}[{self.leaf(int)}]")
            forms.append(lambda: f"{part(kind or list)}[{':'.join(bound() for _ in range(self.pick([2, 2, 3])))}]")
        if kind in (None, list):
            forms.append(lambda: f"[{', '.join(self.some(element))}]")
        if kind in (None, dict):
            keys = [*map(written, KEYS), "this.s"]
            forms.append(lambda: "{" + ", ".join(f"{k}: {element()}" for k in self.random.sample(keys, 2)) + "}")
        if kind in (None, bool):
            forms.append(lambda: self.pick(["!%s", "%s.not()"]) % part(bool))
        return self.pick(forms)()

    def statement(self, depth, named=False):
        if depth and self.chance(0.15):
            return self.branches(lambda: "\n".join(self.some(lambda: self.statement(depth - 1, named), 2)), depth)
        value = self.expression(None, depth)
        if self.chance(0.2):
            value = self.pick(["deleted()", "nothing()", "this", "this.o", "root.a", "root.o.a"])
        places = ["root", "root.a", "root.b", "a", "root.a.b", "root.o.a", "root.l.0", 'root.l."-"', 'root."x.y"']
        place = self.pick([*places, "let v", "let w", *([] if named else ["meta k", 'meta "é"', "meta"])])
        if place.startswith("let"):
            self.variables.append(f"${place[-1]}")
        return f"{place} = {value}"

    def program(self):
        self.variables, self.maps, lines = [], [], []
        if self.chance(0.3):
            self.names.append("this")
            lines.append(f"map m {{\n{self.statement(1, named=True)}\n{self.statement(1, named=True)}\n}}")
            self.variables, self.maps, self.names = [], ["m"], []
        lines += self.some(lambda: "root = this", 1)
        return "\n".join(lines + [self.statement(1) for _ in range(self.random.randint(1, 4))])

    def mappings(self, rounds):
        """In each round, a call of everything declared, and as many expressions and programs."""
        for _ in range(rounds):
            for declaration in self.declarations:
                self.variables, self.maps = [], []
                yield f"root.r = {self.call(declaration, 0)}"
                yield self.pick(["root.r = ", "root = ", ""]) + self.expression(None, self.pick([1, 1, 2]))
                yield self.program()


def repeatable():
    found = sorted(library.declarations(), key=lambda each: (each.kind, each.name))
    return [each for each in found if not UNREPEATABLE.fullmatch(each.name)]
