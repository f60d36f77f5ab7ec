"""Small pieces of sqlglot's trees. Names and text are never pasted into SQL."""

from collections.abc import Iterable
from typing import Any

from sqlglot import exp

Term = Any


def number(value: float) -> Term:
    """With an exponent, which makes it a double in every dialect, or exact in PostgreSQL."""
    literal = exp.Literal.number(f"{abs(float(value)):.17e}")
    return exp.paren(exp.Neg(this=literal), copy=False) if value < 0 else literal


def _term(value: Any) -> Term:
    return (
        value.copy()
        if isinstance(value, exp.Column)
        else value
        if isinstance(value, exp.Expression)
        else number(value)
    )


def apply(kind: Any, left: Any, right: Any) -> Term:
    """A binary operator. Its operands, unless they are columns, may be used only once."""
    return exp.Paren(this=kind(this=_term(left), expression=_term(right)))


def call(name: str, *arguments: Any) -> Term:
    """A function that has this name in every dialect."""
    return exp.Anonymous(this=name, expressions=list(map(_term, arguments)))


def folded(kind: Any, terms: Iterable[Any], empty: Any = 0.0) -> Term:
    """A balanced tree, since parsers and planners recurse on a long chain."""
    terms = list(terms) or [empty]
    while len(terms) > 1:
        terms = [
            apply(kind, *terms[j : j + 2]) if j + 1 < len(terms) else terms[j]
            for j in range(0, len(terms), 2)
        ]
    return _term(terms[0])


def total(terms: Iterable[Any]) -> Term:
    """The sum."""
    return folded(exp.Add, terms)


def times(left: Any, right: Any) -> Term:
    """The product."""
    return apply(exp.Mul, left, right)


def gap(value: Term, center: float, factor: float = 1.0) -> Term:
    """`(value - center) * factor`."""
    return times(apply(exp.Sub, value, center), factor)


def square(value: Term) -> Term:
    """The square."""
    return call("POWER", value, exp.Literal.number(2))


def extreme(name: str, terms: list[Term]) -> Term:
    """LEAST or GREATEST of terms that are never null."""
    return call(name, *terms) if len(terms) > 1 else _term(terms[0])


def case(branches: Iterable[tuple[Term, Any]], default: Any = None) -> Term:
    """The value of the first test that holds."""
    tests = [exp.If(this=_term(test), true=_term(value)) for test, value in branches]
    default = exp.null() if default is None else _term(default)
    return exp.Case(ifs=tests, default=default) if tests else default


def is_null(value: Term) -> Term:
    """The test."""
    return apply(exp.Is, value, exp.null())


class Query:
    """Nested SELECTs, each of which names some results for the next."""

    def __init__(self, table: Term, keep: list[str], dialect: str) -> None:
        self.dialect, self._from, self._count = dialect, table, 0
        self.kept = [exp.column(name, quoted=True) for name in keep]

    def named(self, terms: Iterable[Any], carried: Iterable[Term] = ()) -> list[Term]:
        """Columns for these terms. Of the earlier ones, only the kept and the `carried` stay."""
        self._count += 1
        aliases = [
            exp.Alias(this=_term(t), alias=exp.to_identifier(f"dunsup_{self._count}_{j}", True))
            for j, t in enumerate(terms)
        ]
        self._from = self.select([*(c.copy() for c in carried), *aliases]).subquery(
            f"step_{self._count}", copy=False
        )
        return [exp.column(alias.alias, quoted=True) for alias in aliases]

    def select(self, columns: list[Term]) -> Term:
        """The kept columns and these, from the last step."""
        select = exp.Select(expressions=[*(c.copy() for c in self.kept), *columns]).from_(
            self._from, copy=False
        )
        # Otherwise PostgreSQL copies each step's terms into every use, which grows as a power.
        return (
            select.offset(0, copy=False) if self.dialect == "postgres" and self._count else select
        )
