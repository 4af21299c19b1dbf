"""The `size` of a runtime array: integer arithmetic on names. It is parsed, never executed."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass

from steadybench.errors import BenchmarkError

# Real sizes are a few factors. The limit also bounds the parser's recursion and the result.
MAX_SIZE_CHARACTERS = 256

_TOKEN = re.compile(r"\s*([A-Za-z_]\w*|\d+\b|[-+*/()])", re.ASCII)

# A number, a name, or (operator, left, right).
Term = int | str | tuple[str, "Term", "Term"]


@dataclass(frozen=True)
class Size:
    text: str
    term: Term

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_names(self.term)))

    def shape(self, values: Mapping[str, int]) -> tuple[int, ...]:
        """A product's factors are the array's dimensions; any other size is a vector."""
        try:
            shape = tuple(_value(factor, values) for factor in _factors(self.term))
        except ZeroDivisionError:
            raise BenchmarkError(f"size {self.text!r} divides by zero") from None
        if min(shape) < 0:
            given = ", ".join(f"{name}={values[name]}" for name in self.names)
            raise BenchmarkError(f"size {self.text!r} is negative with {given or 'any values'}")
        return shape


def parse_size(text: str) -> Size:
    """Reads `+ - * /`, parentheses, names and whole numbers. An empty size is one element."""
    if len(text) > MAX_SIZE_CHARACTERS:
        raise BenchmarkError(f"a size may have {MAX_SIZE_CHARACTERS} characters, not {len(text)}")
    if not text.strip():
        return Size(text, 1)
    tokens = _TOKEN.findall(text)
    if "".join(tokens) == "".join(text.split()):
        pending = tokens[::-1]
        try:
            term = _sum(pending)
            if not pending:
                return Size(text, term)
        except (IndexError, SyntaxError):
            pass
    raise BenchmarkError(
        f"size {text!r} is not arithmetic. Use names, whole numbers, + - * / and parentheses"
    )


def _sum(pending: list[str]) -> Term:
    term = _product(pending)
    while pending and pending[-1] in ("+", "-"):
        term = (pending.pop(), term, _product(pending))
    return term


def _product(pending: list[str]) -> Term:
    term = _operand(pending)
    while pending and pending[-1] in ("*", "/"):
        term = (pending.pop(), term, _operand(pending))
    return term


def _operand(pending: list[str]) -> Term:
    token = pending.pop()
    if token.isdigit():
        return int(token)
    if token.isidentifier():
        return token
    if token == "(":
        term = _sum(pending)
        if pending.pop() == ")":
            return term
    raise SyntaxError(token)


def _divide_as_c(left: int, right: int) -> int:
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide_as_c}


def _value(term: Term, values: Mapping[str, int]) -> int:
    if isinstance(term, tuple):
        return int(_OPERATORS[term[0]](_value(term[1], values), _value(term[2], values)))
    return values[term] if isinstance(term, str) else term


def _factors(term: Term) -> list[Term]:
    if isinstance(term, tuple) and term[0] == "*":
        return _factors(term[1]) + _factors(term[2])
    return [term]


def _names(term: Term) -> list[str]:
    if isinstance(term, tuple):
        return _names(term[1]) + _names(term[2])
    return [term] if isinstance(term, str) else []
