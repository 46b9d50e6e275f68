"""The kernels against the rule for one element, on seeded operands full of hard cases."""

import random

import numpy as np
import pytest
from support.judge import assert_equals_exact

import tilecast as tc

FLOATS = [fmt for fmt in tc.FORMATS if not fmt.is_integer and fmt.name != "E8M0"]
FLOATS += [tc.get_format("e4m3fnuz"), tc.define_format("E6M9", exponent_bits=6, fraction_bits=9)]
MODES = [mode.value for mode in tc.Rounding]


def hard_values(rng, fmt, shape):
    """Each call has a character of its own: any code, one binade or so, the tiny or the huge."""
    last = fmt.ordinal(fmt.max_code)
    one = fmt.ordinal(tc.convert(1.0, fmt).codes.item())
    near = max(last // 64, 4)
    low, high = rng.choice([(0, last), (one - near, one + near), (0, near), (last - near, last)])
    ranks = [rng.randint(max(low, 0), min(high, last)) for _ in range(np.prod(shape, dtype=int))]
    if rng.random() < 0.3:  # few values, so that terms cancel
        ranks = rng.choices(ranks[:2], k=len(ranks))
    codes = [fmt.from_ordinal(rank * rng.choice((1, -1))) for rank in ranks]
    odd_ones = [0, 1 << fmt.sign_bit]
    if rng.random() < 0.4:
        odd_ones += [*map(fmt.from_ordinal, fmt.ordinals), fmt.canonical_nan or 0]
        odd_ones += [
            fmt.max_code + 2 * (fmt.max_code & -fmt.max_code)
        ] * fmt.descriptor.has_signaling_nan
    share = rng.choice((0, 0.05, 0.05, 0.9))
    codes = [rng.choice(odd_ones) if rng.random() < share else code for code in codes]
    return tc.from_codes(np.array(codes, fmt.code_dtype).reshape(shape), fmt)


def any_unit(rng):
    block = rng.choice((1, 2, 4, 6, 16, 64))
    return tc.Accumulation(
        block,
        rng.choice((1, 13, 22, 23, 24, 25, 27, 28, 30, 48)),
        rounding=rng.choice([None, *MODES]),
        alignment=rng.choice(["rtz"] * 5 + MODES),
        c=rng.choice(("block", "block", "after", "last")),
        sum_bits=rng.choice((None, None, 13, 5)),
        floor=rng.choice((None, -133, -20, 0)),
        interleave=rng.choice((None, None, 1, 2 - block % 2)),
        operands=rng.choice((None, None, None, "fp16")),
    )


def any_request(rng, kind):
    options = {"accumulation": kind, "format": rng.choice(["fp32", "fp32", "fp16", *FLOATS[:8]])}
    options |= {"rounding": rng.choice(MODES), "saturate": rng.random() < 0.2}
    if kind == "blocks":
        options |= {
            "accumulation": any_unit(rng),
            "accumulator": rng.choice((None, "fp32", "fp16")),
        }
    elif kind == "pto":
        options["accumulator"] = rng.choice((None, None, "fp16", "bf16", "fp64"))
    if rng.random() < 0.15:
        options |= {"operand_format": rng.choice(FLOATS), "operand_rounding": rng.choice(MODES)}
    return [rng.choice(FLOATS), rng.choice(FLOATS), rng.choice(FLOATS[:6])], options


def check(a, b, c, options, places=None):
    result = tc.matmul(a, b, c, element_flags=True, **options)
    places = places or list(np.ndindex(result.shape))
    expected = [
        tc.exact.matmul(
            a.codes[i].tolist(),
            b.codes[:, j].tolist(),
            a.format,
            b.format,
            c.codes[i, j].item(),
            c_format=c.format,
            **options,
        )
        for i, j in places
    ]
    context = f"{a.format} {b.format} {c.format} {options}"
    assert_equals_exact(result[tuple(zip(*places, strict=True))], expected, places, context)
    assert tc.matmul(a, b, c, **options).flags == np.bitwise_or.reduce(result.element_flags, None)


def check_requests(kind, seed, requests, calls):
    rng = random.Random(f"{kind} {seed}")
    for _ in range(requests):
        formats, options = any_request(rng, kind)
        for _ in range(calls):
            m, k, n = rng.randint(1, 3), rng.choice((0, 1, 2, 3, 5, 9, 19)), rng.randint(2, 4)
            shapes = (m, k), (k, n), (m, n)
            check(*map(hard_values, [rng] * 3, formats, shapes), options)


@pytest.mark.parametrize("kind", ["exact", "pto", "blocks"])
def test_any_request_equals_its_twin(kind, engine):
    check_requests(kind, engine, *((40, 1) if engine == "numpy" else (2, 6)))


@pytest.mark.parametrize("accumulation", ["exact", "pto", "h100"])
def test_a_product_of_many_tiles(accumulation):
    rng = np.random.default_rng(1)
    m, k, n = 517, 530, 581
    a, b, c = (
        tc.convert(rng.standard_normal(shape, np.float32), "fp16")
        for shape in ((m, k), (k, n), (m, n))
    )
    a.codes[3, 520], b.codes[2, 70] = 0x7C00, 0x7E00
    places = [(0, 0), (3, 64), (511, 511), (512, 512), (516, 580), (258, 70), (515, 63), (1, 579)]
    check(a, b, c, {"accumulation": accumulation}, places)
