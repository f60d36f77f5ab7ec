"""A recipe as SQL."""

from typing import Any

import numpy as np
from sqlglot import exp

from dunsup.data.encode import UNSEEN
from dunsup.prepare.recipe import Recipe
from dunsup.sql.terms import Query, Term, apply, call, case, folded, gap, is_null, square, total


def _read(recipe: Recipe, j: int, column: Term, dialect: str) -> Term:
    """An input as a double: a level's number for a category, and null for a hole."""
    if recipe.inputs[j] in recipe.levels:
        levels = recipe.levels[recipe.inputs[j]].to_pylist()
        value = exp.cast(column, "text") if levels and isinstance(levels[0], str) else column
        known = (
            (apply(exp.EQ, value.copy(), exp.convert(level)), code)
            for code, level in enumerate(levels)
        )
        return case(
            [(is_null(column), exp.null()), *known], len(levels) if j in recipe.pooled else UNSEEN
        )
    if recipe.kinds[j] == "boolean":
        return case([(column, 1.0), (exp.Not(this=column.copy()), 0.0)])
    value = exp.cast(column, "double")
    if dialect == "bigquery":  # where NaN does not equal itself
        return case([(exp.Not(this=call("IS_NAN", value.copy())), value)])
    return call("NULLIF", value, exp.cast(exp.convert("NaN"), "double"))


def cleaned(
    query: Query, recipe: Recipe, columns: list[Term], usable: Any
) -> tuple[list[Term], Term]:
    """The features, in which only a kept hole is null, and the column that is 1 for a usable row."""
    carried = [] if usable is None else [usable]
    inputs = query.named(
        [exp.cast(_read(recipe, j, c, query.dialect), "double") for j, c in enumerate(columns)],
        carried,
    )
    holes, keeps_holes = [is_null(value) for value in inputs], recipe.missing in ("em", "keep")
    faults = [apply(exp.EQ, earlier, 0.0) for earlier in carried]
    faults += (
        holes
        if recipe.missing in ("error", "drop")
        else [folded(exp.And, holes)] * (recipe.missing == "keep")
    )
    faults += [apply(exp.LT, inputs[j], 0.0) for j in recipe.one_hot if recipe.unknown == "error"]
    features = []
    for j, value in enumerate(inputs):
        fills = np.zeros(recipe.width) if recipe.fill is None else recipe.fill
        own = fills[recipe.origins == j]
        if j in recipe.one_hot:
            blanks = (exp.null() if keeps_holes else share for share in own)
            features += [
                case([(is_null(value), blank), (apply(exp.EQ, value, code), 1.0)], 0.0)
                for code, blank in enumerate(blanks)
            ]
            continue
        is_filled = not keeps_holes and not np.isnan(own[0])
        term = call("COALESCE", value, own[0]) if is_filled else value.copy()
        if j in recipe.logged:
            term = apply(
                exp.Mul,
                call("SIGN", term.copy()),
                call("LN", apply(exp.Add, 1.0, call("ABS", term))),
            )
        if recipe.bounds is not None and np.isfinite(bounds := recipe.bounds[:, j]).all():
            clipped = call("LEAST", call("GREATEST", term, bounds[0]), bounds[1])
            term = clipped if is_filled else case([(is_null(value), exp.null())], clipped)
        features.append(term)
    *features, usable = query.named(
        [
            *(exp.cast(f, "double", copy=False) for f in features),
            case([(folded(exp.Or, faults, exp.false()), 0.0)], 1.0),
        ]
    )
    if recipe.normalize:
        center = np.zeros(recipe.width) if recipe.center is None else recipe.center
        factor = np.ones(recipe.width) if recipe.multiplier is None else recipe.multiplier
        features = unit_length(query, list(map(gap, features, center, factor)), usable)[0]
    return features, usable


def unit_length(query: Query, terms: list[Term], usable: Term) -> tuple[list[Term], Term]:
    """The terms over their length, and that length."""
    terms = query.named(terms, [usable])
    (length,) = query.named([call("SQRT", total(map(square, terms)))], [usable, *terms])
    units = [
        case([(apply(exp.GT, length, 0.0), apply(exp.Div, term, length))], 0.0) for term in terms
    ]
    return query.named(units, [usable, length]), length
