"""Elementary functions on vectors, accurate to about 1e-6. All of them pass a NaN on."""

import math
from collections.abc import Sequence

import numpy as np

from speechenc.engines.kernels.values import F32, I32, Value
from speechenc.engines.tensor import Activation

LOG2_E = math.log2(math.e)

ROUNDER = 1.5 * 2**23
"""A constant that, added to a small float, leaves it as a rounded integer in the low bits."""

# Abramowitz and Stegun 7.1.28: erfc(x) is this polynomial to the power of -16, within 3e-7.
_ERFC = (1, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.code.value(coefficients[-1], F32).splat(x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def exp2(x: Value, degree: int = 5) -> Value:
    """2 to a power of at most 60. Below -60 it stays there, far from slow subnormal numbers.

    A `degree` of 4 is accurate to 4e-6, and 3 to 1e-4.
    """
    x = x.max(-60.0)
    rounded = x + ROUNDER
    polynomial = np.polynomial  # NumPy imports it here, so only when a kernel is compiled.
    fit = polynomial.Chebyshev.interpolate(np.exp2, degree, (-0.5, 0.5))
    fraction = _horner(x - (rounded - ROUNDER), list(fit.convert(kind=polynomial.Polynomial).coef))
    return (fraction.bitcast(I32) + (rounded.bitcast(I32) << 23)).bitcast(F32)


def _gelu(x: Value) -> Value:
    size = abs(x)
    root = _horner(size, [term / math.sqrt(2) ** power for power, term in enumerate(_ERFC)])
    for _ in range(4):
        root = root * root
    return (size / root).fma(-0.5, x.max(0.0))


def _one_plus_exp(x: Value, factor: float) -> Value:
    return exp2((x * (factor * LOG2_E)).min(60.0)) + 1.0


def _tanh(x: Value) -> Value:
    # Near zero the closed form cancels, and a norm that follows would magnify what is left.
    series = x * _horner(x * x, (1, -1 / 3, 2 / 15, -17 / 315))
    return (abs(x) < 0.2).select(series, 1.0 - 2.0 / _one_plus_exp(x, 2))


def activate(x: Value, function: Activation) -> Value:
    match function:
        case Activation.GELU:
            return _gelu(x)
        case Activation.RELU:
            return x.max(0.0)
        case Activation.SIGMOID:
            return 1.0 / _one_plus_exp(x, -1)
        case Activation.SILU:
            return x / _one_plus_exp(x, -1)
        case Activation.TANH:
            return _tanh(x)
