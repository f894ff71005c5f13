"""Parsing a formula into a tree, by recursive descent. No part of the text is ever evaluated as code."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

MOST_CHARACTERS = 20_000
MOST_DEPTH = 20
CONSTANTS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None, "NULL": None}
TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<name>[\w.]+)|`(?P<column>[^`]+)`|(?P<text>"[^"]*"|'[^']*')|(?P<mark>\*\*|\S))""",
    re.VERBOSE,
)

Value: TypeAlias = "bool | int | float | str | tuple[Value, ...] | None"  # An argument of a call, after its column.
Node: TypeAlias = "Chain | Name | Function | int"  # The integer is 0 or 1, and says whether there is an intercept.


class Name(NamedTuple):
    name: str
    is_quoted: bool = False  # A dot in backticks is a column.


class Function(NamedTuple):
    function: str
    argument: "Name | Function"
    values: tuple[Value, ...]
    keywords: tuple[tuple[str, Value], ...]

    @property
    def name(self) -> str:
        return self.argument.name


class Chain(NamedTuple):
    """Operators of one precedence, from left to right. Each link is an operator and the operand on its right."""

    links: tuple[tuple[str, Node], ...]


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse(formula: str) -> tuple[Chain, Chain]:
    """The two sides of the ~."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', got {formula!r}")
    if len(formula) > MOST_CHARACTERS:
        raise ValueError(f"the formula has {len(formula):,} characters; the limit is {MOST_CHARACTERS:,}")
    reader = _Reader(formula)
    if all(token[:2] != ("mark", "~") for token in reader.tokens):
        cure = "the formula needs a ~ between the response and the predictors, as in 'y ~ x'"
        raise ValueError(f"{cure}; got {formula[:60]!r}")
    left = reader.sum(0)
    reader.expect("~")
    right = reader.sum(0)
    if reader.next.kind != "end":
        raise reader.error("+ or the end")
    return left, right


class _Reader:
    def __init__(self, formula: str) -> None:
        found = ((str(match.lastgroup), match) for match in TOKEN.finditer(formula.rstrip()))
        self.tokens = [_Token(kind, match[kind], match.start(kind)) for kind, match in found]
        self.tokens += [_Token("end", "", len(formula))] * 2
        self.place = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.place]

    def take(self) -> _Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def accept(self, *marks: str) -> str | None:
        return self.take().text if self.next.kind == "mark" and self.next.text in marks else None

    def expect(self, mark: str) -> None:
        if not self.accept(mark):
            raise self.error(mark)

    def error(self, wanted: str) -> ValueError:
        kind, text, start = self.next
        if kind == "mark" and text in ("^", "**"):
            return ValueError(f"a formula has no {text}: for powers write poly(x, 2), and for interactions a*b")
        found = "its end" if kind == "end" else f"{text[:30]!r} at character {start + 1}"
        cure = "" if kind == "end" else "; a column name with spaces or signs goes in backticks, as in `unit price`"
        return ValueError(f"the formula has {found} where it needs {wanted}{cure}")

    def sum(self, depth: int) -> Chain:
        links = [(self.accept("-", "+") or "+", self._product(depth))]
        while mark := self.accept("+", "-"):
            links.append((self.accept("-") or mark if mark == "+" else mark, self._product(depth)))
        return Chain(tuple(links))

    def _product(self, depth: int) -> Node:
        return self._chain(("*", "/"), lambda: self._chain((":",), lambda: self._atom(depth)))

    def _chain(self, marks: tuple[str, ...], operand: Callable[[], Node]) -> Node:
        links = [("+", operand())]
        while mark := self.accept(*marks):
            links.append((mark, operand()))
        return Chain(tuple(links)) if len(links) > 1 else links[0][1]

    def _atom(self, depth: int) -> Node:
        if self.next[:2] in (("number", "0"), ("number", "1")):
            return int(self.take().text)
        if not self.accept("("):
            return self._factor(depth)
        inner = self.sum(_deeper(depth))
        self.expect(")")
        return inner

    def _factor(self, depth: int) -> Name | Function:
        if self.next.kind not in ("name", "column"):
            raise self.error("a column")
        kind, name, _ = self.take()
        if kind == "column" or not self.accept("("):
            return Name(name, kind == "column")
        argument, values, keywords = self._factor(_deeper(depth)), [], []
        while self.accept(","):
            if self.next.kind == "name" and self.tokens[self.place + 1][:2] == ("mark", "="):
                keyword, _ = self.take().text, self.take()
                keywords.append((keyword, self._value(depth)))
            else:
                values.append(self._value(depth))
        if not self.accept(")"):
            raise self.error(f"a comma or ), since {name}() takes a column and no arithmetic")
        return Function(name, argument, tuple(values), tuple(keywords))

    def _value(self, depth: int) -> Value:
        sign = self.accept("-", "+") or ""
        kind, text, _ = self.next
        if kind == "number":
            self.take()
            return int(sign + text) if text.isdigit() and len(text) < 100 else float(sign + text)
        if sign:
            raise self.error("a number")
        if kind == "text" or (kind == "name" and text in CONSTANTS):
            return self.take().text[1:-1] if kind == "text" else CONSTANTS[self.take().text]
        if (kind, text) == ("name", "c"):
            self.take()
        if not (opening := self.accept("(", "[")):
            raise self.error("a number, a quoted text or a list")
        items = [self._value(_deeper(depth))]
        while self.accept(","):
            items.append(self._value(_deeper(depth)))
        self.expect(")" if opening == "(" else "]")
        return tuple(items)


def _deeper(depth: int) -> int:
    if depth == MOST_DEPTH:
        raise ValueError(f"the formula nests too deeply; the limit is {MOST_DEPTH} brackets")
    return depth + 1
