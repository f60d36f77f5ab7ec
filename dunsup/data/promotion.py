"""One type for a column that files store in different ways."""

from collections.abc import Collection

import pyarrow as pa

from dunsup.data.kinds import is_list, is_text, value_type


def _plain(type_: pa.DataType) -> pa.DataType:
    """The type without what is only a matter of storage."""
    return pa.string() if is_text(value_type(type_)) else value_type(type_)


def common_type(types: Collection[pa.DataType]) -> pa.DataType | None:
    """The narrowest type that holds the values of them all, or None if there is none."""
    known = [type_ for type_ in types if not pa.types.is_null(type_)] or [pa.null()]
    plain = [_plain(type_) for type_ in known]
    if any(map(pa.types.is_timestamp, plain)):
        plain = [pa.timestamp("s") if pa.types.is_date(type_) else type_ for type_ in plain]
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
