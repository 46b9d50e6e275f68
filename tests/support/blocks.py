"""Blocks that sit on the edges of a block format's rules, and checking them against `exact/`."""

import random
from fractions import Fraction
from functools import cache

import numpy as np

import tilecast as tc
from tilecast.exact import block_dequantize, block_quantize
from tilecast.formats.blocks import get_block_format

# Where a scale rule changes its mind, as significands of the largest magnitude.
_TURNS = (1, 1.25, 1.3125, 1.5, 1.53125, 1.75, 1.875, 1.9375, 1.96875, 1.984375, 1.9921875)
_EXPONENTS = (-149, -133, -128, -127, -126, -125, -124, -119, -118, -112, -111, -47, -46, -45)
_EXPONENTS += (-24, -15, -14, -7, -4, -1, 0, 3, 11, 15, 18, 19, 125, 126, 127, 140)


def _near(fmt, value, step):
    """The code `step` places from the finite one nearest to a magnitude."""
    code = tc.convert(float(value), fmt, saturate=True).codes.item()
    return min(max(code + step, 0), fmt.max_code)


@cache
def edge_blocks(source, size, count=60):
    """Rows of source codes: zeros, specials, and blocks around the turns of scale and element."""
    fmt, rng = tc.get_format(source), random.Random(f"{source} {size}")
    sign, top = 1 << (fmt.bits - 1), fmt.max_code
    one, infinity = _near(fmt, 1, 0), fmt.max_code + 1
    rows = [[0] * size, [sign] * size, [1, sign | 1] * (size // 2), [top, sign | top] * (size // 2)]
    for special in (infinity, sign | infinity, fmt.canonical_nan, sign | infinity + 1):
        rows.append([sign | one, top, *[one] * (size - 3), special])
    rows.append([_near(fmt, 2**15, 0), *(sign | rng.randrange(4) for _ in range(size - 1))])
    rows.append([top, *(sign | rng.randrange(top // 8) for _ in range(size - 1))])
    exponents = [e for e in _EXPONENTS if fmt.smallest_positive <= 2.0**e <= fmt.max]
    for number in range(count):
        power = Fraction(2) ** exponents[number % len(exponents)]
        largest = _near(fmt, power * Fraction(rng.choice(_TURNS)), rng.choice((-1, 0, 0, 1)))
        row = [largest]
        while len(row) < size:
            # Short significands land on ties; their neighbours test the sticky bit.
            short = power * rng.randrange(64) / (32 << rng.choice((0, 0, 1, 2, 3, 5, 9, 14, 30)))
            row.append(min(_near(fmt, short, rng.choice((-1, 0, 0, 1))), largest))
        rng.shuffle(row)
        rows.append([code | sign * rng.randrange(2) for code in row])
    return np.array(rows, fmt.code_dtype)


def blocks_of(array, axis, size):
    """Each block's elements, in the C order of the scales."""
    counts = list(array.shape)
    counts[axis] = -(-counts[axis] // size)
    for place in np.ndindex(*counts):
        run = slice(place[axis] * size, (place[axis] + 1) * size)
        yield array[(*place[:axis], run, *place[axis + 1 :])].tolist()


def check_blocks(x, format, axis=-1, block_size=None, tensor_scale=None, **options):
    """Checks the codes, scales and flags of `block_quantize`, and returns its result."""
    result = tc.block_quantize(
        x, format, axis=axis, block_size=block_size, tensor_scale=tensor_scale,
        element_flags=True, **options,
    )  # fmt: skip
    if result.tensor_scale is not None:
        options["tensor_scale_code"] = result.tensor_scale.codes.item()
    indices = np.arange(x.size).reshape(x.shape)
    arrays = (x.codes, indices, result.elements.codes, result.element_flags)
    planes = [part.codes.ravel().tolist() for part in result.parts.values() if part.ndim][1:]
    each_block = zip(*(blocks_of(a, result.axis, result.block_size) for a in arrays), strict=True)
    for (codes, places, elements, flags), *scales in zip(each_block, *planes, strict=True):
        exact = block_quantize(codes, x.format, format, indices=places, **options)
        context = f"{format} {options} of {x.format} {list(map(hex, codes))}"
        assert scales == list(exact[1 : 1 + len(scales)]), context
        assert list(zip(elements, flags, strict=True)) == exact.elements, context
    assert result.flags == np.bitwise_or.reduce(result.element_flags, axis=None)
    return result


def check_dequantize(blocks, destination="fp32", **options):
    result = blocks.dequantize(destination, element_flags=True, **options)
    parts = {name: part.codes for name, part in blocks.parts.items()}
    if "tensor_scale" in parts:
        options["tensor_scale_code"] = parts["tensor_scale"].item()
    for index in np.ndindex(blocks.shape):
        block, lane = divmod(index[blocks.axis], blocks.block_size)
        place = (*index[: blocks.axis], block, *index[blocks.axis + 1 :])
        doublings = 0
        if blocks.format == get_block_format("hif4"):
            doublings = (int(parts["micro8"][place]) >> lane // 8 & 1) + (
                int(parts["micro4"][place]) >> lane // 4 & 1
            )
        element, scale = parts["elements"][index], parts["scales"][place]
        exact = block_dequantize(
            element, scale, blocks.format, destination, doublings=doublings, **options
        )
        assert (result.codes[index], result.element_flags[index]) == exact, (element, scale)
