"""What a column holds, as far as a model cares."""

from collections.abc import Callable
from typing import Literal

import pyarrow as pa
from pyarrow import types

Kind = Literal["number", "boolean", "time", "category", "vector", "struct", "other"]

#: Text that a person would read as a number, in any of the usual spellings.
NUMBER_LIKE = (
    r"^\s*[-+(−]?[$€£]?\s*([0-9][0-9,.'\p{Zs}]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*[%)$€£]?\s*$"
)
FLOAT_IDS = (pa.float64().id, pa.float32().id)
_SPARK_VECTOR = ["type", "size", "indices", "values"]


def is_text(type_: pa.DataType) -> bool:
    """Whether this is any of Arrow's string types."""
    return bool(
        types.is_string(type_) or types.is_large_string(type_) or types.is_string_view(type_)
    )


def is_bytes(type_: pa.DataType) -> bool:
    """Whether this is any of Arrow's binary types of variable length."""
    return bool(
        types.is_binary(type_) or types.is_large_binary(type_) or types.is_binary_view(type_)
    )


def is_list(type_: pa.DataType) -> bool:
    """Whether this is any of Arrow's list types."""
    return bool(
        types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_)
    )


def is_spark_vector(type_: pa.DataType) -> bool:
    """Whether this is the struct that Spark ML stores its dense and sparse vectors in."""
    return bool(types.is_struct(type_) and [field.name for field in type_] == _SPARK_VECTOR)


def value_type(type_: pa.DataType) -> pa.DataType:
    """The type of a dictionary's values, or any other type itself."""
    return type_.value_type if types.is_dictionary(type_) else type_


def storage_type(type_: pa.DataType) -> pa.DataType:
    """The type behind an extension such as a tensor, or any other type itself."""
    return getattr(type_, "storage_type", type_)


def map_fields(type_: pa.DataType, change: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    """A nested type with each of its fields changed, at any depth."""

    def changed(field: pa.Field) -> pa.Field:
        return change(field.with_type(map_fields(field.type, change)))

    if types.is_struct(type_):
        return pa.struct(map(changed, type_))
    if types.is_map(type_):
        return pa.map_(changed(type_.key_field), changed(type_.item_field))
    return pa.list_(changed(type_.value_field)) if is_list(type_) else type_


def kind_of(type_: pa.DataType) -> Kind:
    """Classify an Arrow type."""
    if isinstance(type_, pa.BaseExtensionType):
        is_tensor = isinstance(type_, pa.FixedShapeTensorType)
        return kind_of(type_.storage_type) if is_tensor else "category"
    if types.is_floating(type_) or types.is_integer(type_):
        return "number"
    if types.is_decimal(type_) or types.is_null(type_):
        return "number"
    if types.is_boolean(type_):
        return "boolean"
    if types.is_temporal(type_) and not types.is_interval(type_):
        return "time"
    if is_text(type_) or types.is_dictionary(type_) or is_bytes(type_):
        return "category"
    if is_list(type_):
        return "vector" if kind_of(type_.value_type) in ("number", "boolean") else "other"
    if types.is_struct(type_):
        return "vector" if is_spark_vector(type_) else "struct"
    return "other"
