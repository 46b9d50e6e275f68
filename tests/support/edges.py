"""Source codes on and beside every point where a conversion's result changes."""

import random
from fractions import Fraction
from functools import cache

import numpy as np

import tilecast as tc

_SAMPLED_VALUES = 20


def valid_codes(fmt):
    codes = np.arange(1 << fmt.bits).astype(fmt.code_dtype)
    return codes[fmt.is_valid(codes)]


def _finite_ordinals(fmt):
    return fmt.ordinal(fmt.min_code), fmt.ordinal(fmt.max_code)


def _value_at(fmt, ordinal):
    return fmt.value(fmt.from_ordinal(ordinal))


def _telling_ordinals(fmt):
    """All of a narrow type; of a wide one the ends, the subnormal boundary and a sample."""
    first, last = _finite_ordinals(fmt)
    if fmt.bits <= 8:
        return range(first, last)
    rng = random.Random(fmt.name)
    normal = 1 << fmt.descriptor.fraction_bits_max
    centres = [0, first, last, normal, -normal]
    ordinals = {centre + step for centre in centres for step in range(-3, 3)}
    for _ in range(_SAMPLED_VALUES):
        ordinals.add(rng.randint(first, last))
        power = 1 << rng.randrange(last.bit_length())
        binade = rng.randrange(last // normal) * normal
        ordinals.update(rng.choice((1, -1)) * (base - 1) for base in (power, binade))
    return sorted(ordinal for ordinal in ordinals if first <= ordinal < last)


@cache
def turning_points(fmt):
    """Values and midpoints, the steps past both ends, and the points that decide tininess."""
    first, last = _finite_ordinals(fmt)
    points = set()
    for ordinal in _telling_ordinals(fmt):
        low, high = _value_at(fmt, ordinal), _value_at(fmt, ordinal + 1)
        points.update((low, (low + high) / 2, high))
        if fmt.name == "E8M0":  # it rounds the logarithm
            points.add(low * Fraction(0x16A09E667F3BCC908B2F, 1 << 76))
        if fmt.smallest_normal in (abs(low), abs(high)):
            points.update(low + (high - low) * Fraction(eighth, 8) for eighth in range(8))
    top = _value_at(fmt, last)
    step = top - _value_at(fmt, last - 1)
    beyond = [top + step * Fraction(halves, 2) for halves in range(7)] + [top * 2, top * 3]
    points.update(sign * point for point in beyond for sign in (1, -1))
    points.update(_value_at(fmt, first) - Fraction(halves, 2) for halves in range(3))
    return sorted(points)


@cache
def _ordinal_at_or_below(fmt, point):
    if fmt.is_integer:
        return point.numerator // point.denominator
    # Only a starting point: the window around it is what makes the coverage.
    exponent = point.numerator.bit_length() - point.denominator.bit_length()
    bias, fraction_bits = fmt.descriptor.exponent_bias, fmt.descriptor.fraction_bits_max
    exponent = max(exponent - (abs(point) < Fraction(2) ** exponent), 1 - bias)
    steps = int(abs(point) / Fraction(2) ** (exponent - fraction_bits))
    rank = point and steps + ((exponent + bias - 1) << fraction_bits)
    return int(-rank if point < 0 else rank)


@cache
def _own_edges(fmt):
    first, last = fmt.ordinals
    rng = random.Random(fmt.name)
    ordinals = {*_telling_ordinals(fmt), first, first + 1, last - 1, last}
    ordinals.update(rng.randint(first, last) for _ in range(_SAMPLED_VALUES))
    codes = {fmt.from_ordinal(ordinal) for ordinal in ordinals}
    if not fmt.is_integer:
        sign, infinity = 1 << (fmt.bits - 1), fmt.from_ordinal(last)
        lowest = 1 << fmt.descriptor.required_low_zero_bits
        nans = (fmt.canonical_nan, infinity + lowest, fmt.canonical_nan - lowest, sign - lowest)
        codes.update((sign, *nans, *(sign | nan for nan in nans)))
    return codes


@cache
def edge_codes(source, destination):
    source, destination = tc.get_format(source), tc.get_format(destination)
    if source.bits <= 8:
        return valid_codes(source)
    first, last = source.ordinals
    centres = {_ordinal_at_or_below(source, point) for point in turning_points(destination)}
    ordinals = {centre + step for centre in centres for step in (-1, 0, 1)}
    codes = {source.from_ordinal(ordinal) for ordinal in ordinals if first <= ordinal <= last}
    return np.array(sorted(codes | _own_edges(source)), source.code_dtype)
