"""Inputs for a block format: each block's largest magnitude lies on or beside a point where its
scale changes, and its other elements on or beside the ties under that scale.
"""

import math

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, FloatFormat, catalog
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.golden.inputs.codes import BESIDE, Integers, Random, codes_near, grid_points
from tilecast.ops.convert import convert
from tilecast.placement.shapes import Shape

# What the blocks of each cycle hold, where it is not just ties under a random scale.
_CYCLE = 32
_ZEROS, _NAN, _INFINITY, _TINY, _HUGE, _MINUS_INFINITY, _SUBNORMAL, _LONE = range(3, 11)
_SLAB = 1 << 16
_FINER = 12  # bits that a maximum has beyond the elements' grid


def block_inputs(
    source: BinaryFormat, fmt: BlockFormat, shape: Shape, axis: int, size: int, random: Random
) -> Codes:
    length = shape[axis]
    size, per_line = min(size, length), -(-length // size)
    count, step = math.prod(shape) // length * per_line, max(_SLAB // size, 1)
    blocks = np.empty((count, size), source.code_dtype)
    for start in range(0, count, step):
        numbers = np.arange(start, min(start + step, count))
        lengths = np.minimum(length - numbers % per_line * size, size)
        blocks[start : start + step] = _blocks(source, fmt, numbers, lengths, size, random)
    lines = blocks.reshape(*shape[:axis], *shape[axis + 1 :], -1)[..., :length]
    return np.ascontiguousarray(np.moveaxis(lines, -1, axis))


def _blocks(
    source: BinaryFormat,
    fmt: BlockFormat,
    numbers: Integers,
    lengths: Integers,
    size: int,
    random: Random,
) -> Codes:
    count, role = numbers.size, numbers % _CYCLE
    lowest, unit, highest = _scale_ranks(source, fmt)
    scales = np.where(numbers < 3, unit, random.between(lowest, highest, count))
    scales = np.select([role == _TINY, role == _HUGE], [lowest, highest], scales)
    if fmt.family is Family.NVFP4:  # this makes the tensor's scale a power of two
        scales[numbers == 0] = highest
    scale, power = grid_points(fmt.scale, scales, 0)

    top, total = int(fmt.element.ordinal(fmt.element.max_code)), count * size
    eighths = np.array([4, 4, 4, 4, 4, 0, 0, 3])[random.between(0, 7, total)]
    significand, exponent = grid_points(fmt.element, random.between(0, top, total), eighths)
    exponent += np.repeat(power, size) + fmt.element_exponent
    if fmt.family is Family.HIF4:  # groups of 4 differ in how often they are doubled
        doubled = random.between(0, 2, count * 16).reshape(count, 16).repeat(4, axis=1)
        exponent += doubled[:, :size].reshape(-1)
    steps = np.array([0, 0, 1, 2])[random.between(0, 3, total)]
    magnitudes = _near(source, significand * np.repeat(scale, size), exponent, steps)

    largest = _largest(source, fmt, numbers, scales)
    largest[role == _SUBNORMAL] = source.normal_rank - 1
    largest[role == _ZEROS] = 0
    if fmt.family is not Family.NVFP4:  # whose tensor scale would then flush all other blocks
        largest[numbers % (2 * _CYCLE) == _HUGE] = source.max_code
    blocks = magnitudes.reshape(count, size)
    blocks[role == _SUBNORMAL] = random.codes(source, size) % source.normal_rank
    blocks[role == _LONE] = 0
    blocks = np.minimum(blocks, largest[:, None])

    where = np.arange(count), random.between(0, size * size, count) % lengths
    largest[role == _NAN] = source.canonical_nan
    largest[(role == _INFINITY) | (role == _MINUS_INFINITY)] = source.max_code + 1
    blocks[where] = largest
    negative = random.coins(total).reshape(count, size)
    negative[where] = np.where(np.isin(role, (_NAN, _INFINITY)), False, numbers % 2 == 0)
    return np.asarray(blocks | negative.astype(blocks.dtype) << source.sign_bit)


def _near(source: BinaryFormat, significand: Integers, exponent: Integers, step: Integers) -> Codes:
    """`step` picks from BESIDE."""
    near = codes_near(source, np.zeros(step.size, bool), significand, exponent, BESIDE)
    return near[np.arange(step.size), step]


def _scale_ranks(source: BinaryFormat, fmt: BlockFormat) -> tuple[int, int, int]:
    """The lowest scale that the source reaches, the scale 1, and the highest."""
    headroom = int(fmt.element.max).bit_length() + fmt.element_exponent
    headroom += 2 * (fmt.family is Family.HIF4)
    lowest = source.min_exponent - source.precision
    exponents = np.clip([lowest, 0, source.max_exponent + 1 - headroom], -1000, 1000)
    powers = Array(((exponents + 1023) << 52).astype(np.uint64), catalog.FP64)
    ranks = fmt.scale.ordinal(convert(powers, fmt.scale, rounding="rtz", saturate=True).codes)
    return int(ranks[0]), int(ranks[1]), int(ranks[2])


def _largest(source: BinaryFormat, fmt: BlockFormat, numbers: Integers, scales: Integers) -> Codes:
    element = fmt.element
    top, exponent = grid_points(element, np.array([element.ordinal(element.max_code)]), 0)
    if fmt.family is not Family.MX:
        # The scale is rounded from largest / top: these lie on a scale, or halfway to the next.
        is_top = scales == fmt.scale.ordinal(fmt.scale.max_code)
        scale, power = grid_points(fmt.scale, scales, 4 * (numbers % 2) * ~is_top)
        power += exponent + 2 * (fmt.family is Family.HIF4)
        return _near(source, top * scale, power, numbers // 2 % 3 * ~is_top)
    # The rules change the scale at a power of two, past the top element, or where rounding carries.
    largest = int(top[0]) << _FINER
    one = 1 << (largest.bit_length() - 1)
    half_step = one >> (element.precision if isinstance(element, FloatFormat) else 7)
    points = [2 * one, one, largest, largest, one, 2 * one - half_step, 2 * one - half_step]
    # A maximum that is rounded first carries in BF16 alone, or in FP16 too.
    points += [largest + (4 << _FINER), 2 * one - (one >> 10), 2 * one - (one >> 13)]
    steps = np.array([2, 1, 1, 0, 0, 0, 2, 0, 0, 0])
    turn = (numbers + numbers // _CYCLE) % len(points)
    power = scales - fmt.scale.ordinal(0x7F) + exponent + fmt.element_exponent - _FINER
    return _near(source, np.array(points)[turn], power, steps[turn])
