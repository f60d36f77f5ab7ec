"""One type for a column that files, or folder names, store in different ways."""

import re
from collections.abc import Collection

import pyarrow as pa

from dunsup.data.kinds import is_list, is_text

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def _plain(type_: pa.DataType) -> pa.DataType:
    """The type without what is only a matter of storage."""
    if pa.types.is_dictionary(type_):
        return _plain(type_.value_type)
    return pa.string() if is_text(type_) else type_


def common_type(types: Collection[pa.DataType]) -> pa.DataType | None:
    """The narrowest type that holds the values of them all, or None if there is none."""
    known = [type_ for type_ in types if not pa.types.is_null(type_)] or [pa.null()]
    plain = [_plain(type_) for type_ in known]
    if all(pa.types.is_timestamp(type_) for type_ in plain):
        zone = next((type_.tz for type_ in plain if type_.tz), None)  # INT96 is UTC, unmarked
        plain = [pa.timestamp(type_.unit, zone) for type_ in plain]
    if len(set(plain)) > 1 and all(is_list(type_) for type_ in plain):
        element = common_type([type_.value_type for type_ in plain])
        return element and pa.list_(element)
    if len(set(plain)) > 1 and any(pa.types.is_floating(type_) for type_ in plain):
        # Arrow would pick float32 for some of these, and round the rest.
        plain = [pa.float64() if pa.types.is_floating(type_) else type_ for type_ in plain]
    try:
        schemas = [pa.schema([("column", type_)]) for type_ in plain]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None
    if all(pa.types.is_dictionary(type_) for type_ in known):
        return pa.dictionary(pa.int32(), common, all(type_.ordered for type_ in known))
    return common


def partition_type(values: Collection[str]) -> pa.DataType:
    """Integers if every folder's value would be written back the same way, and else text."""
    return pa.int64() if all(_INTEGER.fullmatch(value) for value in values) else pa.string()


def are_numbers(values: Collection[str]) -> bool:
    """Whether these distinct texts stand for as many distinct numbers, unlike 007 beside 7."""
    return all(map(_NUMBER.fullmatch, values)) and len(set(map(float, values))) == len(values)
