"""The exponential and the logarithm of float64 vectors, to within a few roundings."""

import math

from dunsup.kernels.jit import helper
from dunsup.kernels.simd import Vec, add_to_exponent, exponent, fma, if_less

#: Adding this rounds a float64 to a whole number, which then sits in its lowest bits.
_ROUND = 1.5 * 2.0**52
_LOG2_HIGH, _LOG2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(11, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
_LAST_EXP = 1 / math.factorial(12)


@helper
def exp(x: Vec) -> Vec:
    """For x up to 700. Below -300 it is zero, since products of tiny numbers are slow."""
    shifted = fma(x, 1 / math.log(2), _ROUND)
    twos = shifted - _ROUND
    rest = fma(twos, -_LOG2_LOW, fma(twos, -_LOG2_HIGH, x))
    series = fma(rest, _LAST_EXP, _EXP_SERIES[0])
    for n in range(1, 12):
        series = fma(series, rest, _EXP_SERIES[n])
    return if_less(-300.0, x, add_to_exponent(series, shifted), 0.0)


@helper
def log(x: Vec) -> Vec:
    """For positive, normal x."""
    twos = exponent(x * math.sqrt(2))
    rest = add_to_exponent(x, _ROUND - twos)
    ratio = (rest - 1.0) / (rest + 1.0)
    square = ratio * ratio
    series = fma(square, _ATANH_SERIES[0], _ATANH_SERIES[1])
    for n in range(2, 10):
        series = fma(series, square, _ATANH_SERIES[n])
    return fma(twos, math.log(2), ratio * series)
