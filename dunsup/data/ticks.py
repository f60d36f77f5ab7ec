"""Exact arithmetic for the types that count in whole steps: integers, decimals, dates and times."""

import datetime as dt
import numbers
import re
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400 * 10**9
_ISO_DATE = re.compile(r"\d{4}-\d\d?-\d\d?([ T]\d.*)?")
_BOOLEANS = {"true": 1, "false": 0, "1": 1, "0": 0}
#: Stands for an infinite value: it is past the range of every type.
_BEYOND = 10**100


def is_moment(value: Any) -> bool:
    """Whether this is a date or a timestamp, or one in ISO's spelling."""
    if isinstance(value, str):
        return bool(_ISO_DATE.fullmatch(value))
    return isinstance(value, dt.date | np.datetime64)


def as_number(value: Any) -> Fraction:
    """A number as it is written, so that 0.1 is a tenth. Raises ValueError for anything else."""
    if isinstance(value, numbers.Integral | np.bool_) and not isinstance(value, np.timedelta64):
        return Fraction(int(value))
    if isinstance(value, Fraction):
        return value
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return Fraction(int(value))
    if isinstance(value, str | float | np.floating | Decimal):
        with suppress(ArithmeticError):
            number = Decimal(str(value))
            if number.is_infinite() or number.adjusted() > 400:
                return Fraction(-_BEYOND if number < 0 else _BEYOND)
            return Fraction(number if number.adjusted() > -400 else 0)
    raise ValueError(value)


def _nanoseconds(value: pd.Timestamp | pd.Timedelta) -> int:
    return int(value.asm8.view("i8")) * _NANOSECONDS[value.unit]


def _moment(value: Any, type_: pa.DataType) -> int:
    """Nanoseconds since 1970. A time without a zone is in the column's, and such a column in UTC."""
    if not is_moment(value):
        raise ValueError(value)
    moment, zone = pd.Timestamp(value), getattr(type_, "tz", None)
    if types.is_date(type_):
        moment = moment.tz_localize(None)
    elif zone and moment.tz is None and 1 < moment.year < 9999:  # those years stand for no limit
        moment = moment.tz_localize(zone)
    return _nanoseconds(moment)


def position(value: Any, type_: pa.DataType) -> Fraction:
    """Where a value lies, in the type's steps. Raises ValueError if it is of another kind."""
    if types.is_boolean(type_) and isinstance(value, str):
        value = _BOOLEANS.get(value.lower())
    if not types.is_temporal(type_) or (isinstance(value, float) and np.isinf(value)):
        return as_number(value) * Fraction(10) ** getattr(type_, "scale", 0)
    if types.is_time(type_):
        time = dt.time.fromisoformat(value) if isinstance(value, str) else value
        if not isinstance(time, dt.time):
            raise ValueError(value)
        seconds = (time.hour * 60 + time.minute) * 60 + time.second
        nanoseconds = seconds * 10**9 + time.microsecond * 1000
    elif types.is_duration(type_):
        if not isinstance(value, str | dt.timedelta | np.timedelta64):
            raise ValueError(value)
        nanoseconds = _nanoseconds(pd.Timedelta(value))
    else:
        nanoseconds = _moment(value, type_)
    step = _DAY if types.is_date32(type_) else _NANOSECONDS[getattr(type_, "unit", "ms")]
    return Fraction(nanoseconds, step)


def limits(type_: pa.DataType) -> tuple[int, int]:
    """The least and the greatest step of a type."""
    if types.is_decimal(type_):
        return 1 - 10**type_.precision, 10**type_.precision - 1
    if types.is_unsigned_integer(type_) or types.is_boolean(type_):
        return 0, 2**type_.bit_width - 1
    return -(2 ** (type_.bit_width - 1)), 2 ** (type_.bit_width - 1) - 1


def as_array(steps: list[int], type_: pa.DataType) -> pa.Array:
    """The values at these steps."""
    if types.is_decimal(type_):
        return pa.array([Decimal(f"{step}e{-type_.scale}") for step in steps], type_)
    if types.is_temporal(type_):
        return pa.array(steps, f"int{type_.bit_width}").view(type_)
    return pa.array(list(map(bool, steps)) if types.is_boolean(type_) else steps, type_)
