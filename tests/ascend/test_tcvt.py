import itertools
import random

import numpy as np
import pytest
from support.edges import edge_codes
from support.judge import assert_equals_exact

import tilecast as tc
from tilecast.ascend import tcvt
from tilecast.exact import ascend as exact
from tilecast.plans.ascend.device import get_device
from tilecast.plans.ascend.tcvt import tcvt_pairs

INF, NAN = np.inf, np.nan
MODES = [f"CAST_{mode}" for mode in ("RINT", "ROUND", "FLOOR", "CEIL", "TRUNC", "ODD", "NONE")]
each_device = pytest.mark.parametrize("device", ["a2", "950"])


def codes(values, source, fmt, *mode, **options):
    return tcvt(tc.convert(values, source), fmt, *mode, **options).codes.tolist()


@each_device
def test_none_and_odd_truncate_to_an_integer(device):
    for mode in ("CAST_NONE", "CAST_ODD"):
        assert codes([3.5, 2.5], "fp16", "s8", mode, device=device) == [3, 2]
        assert codes([1 + 3 * 2**-8], "fp32", "bf16", mode, device=device) == [0x3F82]
    assert codes([3.5], "fp16", "s8", device=device) == [4]
    assert tc.ascend.cast(np.float16([3.5]), "s8", "CAST_NONE", device=device).item() == 4
    assert codes([1 + 2**-20], "fp32", "fp16", "CAST_ODD", device=device) == [0x3C01]


def test_pairs_that_ignore_the_mode():
    for mode in MODES:
        assert codes([17, 19], "fp32", "e4m3", mode) == [0x58, 0x5A]
        assert codes([9, 11], "fp32", "e5m2", mode) == [0x48, 0x4A]
        assert codes([-8.5], "fp32", "hif8", mode) == [0xA9]
        assert codes([2049, 2051], "s32", "fp16", mode, device="a2") == [0x6800, 0x6802]
    assert codes([3.5], "fp16", "s4x2", "CAST_NONE", device="a2") == [4]


@each_device
def test_fp32_to_fp32_rounds_to_a_whole_number(engine, device):
    x = [2.5, -0.0, INF, NAN]
    passed = [0, 0x7F800000, 0x7FC00000]
    assert codes(x, "fp32", "fp32", "CAST_NONE", device=device) == [0x40000000, *passed]
    assert codes(x, "fp32", "fp32", "CAST_ROUND", device=device) == [0x40400000, *passed]


def test_an_odd_fp4_tail_is_lost():
    x = tc.from_codes([[0x3F80] * 3] * 2, "bf16")
    y = tcvt(x, "e2m1x2")
    assert y[0].tobytes() == b"\x22\x00" and y.tolist() == [[1, 1, 0]] * 2
    assert x.tolist() == [[1, 1, 1]] * 2
    assert tcvt(tc.convert([1, 1, 1], "e2m1x2"), "bf16").tolist() == [1, 1, 1]


def test_where_a_request_for_no_saturation_is_dropped():
    off = {"saturate": False}
    assert codes([3e9], "fp32", "s32", device="a2", **off) == [0x7FFFFFFF]
    assert codes([3e9], "fp32", "s32", device="a2", staged=True, **off) == [0xB2D05E00]
    assert codes([3e9], "fp32", "s32", **off) == [0xB2D05E00]
    assert codes([3e9], "fp32", "fp16", device="a2", staged=True, **off) == [0x7BFF]
    assert codes([3e9], "fp32", "fp16", **off) == codes([3e9], "bf16", "fp16", **off) == [0x7C00]
    for fmt, largest in (("e4m3", 0x7E), ("e5m2", 0x7B), ("hif8", 0x6E)):
        assert codes([3e9, NAN], "fp32", fmt, **off) == [largest, 0]


@pytest.mark.parametrize(
    ("pair", "values", "columns"),
    [  # on; off in one instruction; off by the route of A2/A3; off by that of the 950
        ("fp32 s16", [40000], "7FFF; 9C40; 9C40; 9C40"),
        ("fp32 s16", [3e9, -3e9], "7FFF 8000; 5E00 A200; FFFF 0000; 5E00 A200"),
        ("fp32 s16", [INF, -INF], "7FFF 8000; 7FFF 8000; FFFF 0000; FFFF 0000"),
        ("fp16 s16", [INF, -INF], "7FFF 8000; 7FFF 8000; FFFF 0000; FFFF 0000"),
        ("fp16 s8", [200, INF, -INF], "7F 7F 80; C8 7F 80; C8 FF 00; C8 FF 00"),
        ("fp16 u8", [300, -100, INF, -INF], "FF 00 FF 00" + "; 2C 9C FF 00" * 3),
    ],
)
def test_the_routes(pair, values, columns):
    on, single, a2, a5 = ([int(x, 16) for x in [*c.split(), "0"]] for c in columns.split(";"))

    def run(**options):
        return codes([*values, NAN], *pair.split(), **options)

    assert run(saturate=True) == run(saturate=True, staged=True, device="a2") == on
    assert run(staged=False) == run(device="a2") == single
    assert run(staged=True, device="a2") == a2
    assert run() == a5


def test_refusals():
    with pytest.raises(tc.ArgumentError, match="A2/A3 has no TCVT from FP32 to S8.*undefined"):
        tcvt([1.0], "s8", device="a3")
    with pytest.raises(tc.ArgumentError, match="FP16 to FP16.*does not compile; it casts FP16 to"):
        tcvt(np.float16([1]), "fp16")
    for mode in ("rhb", "stochastic", "CAST_HYBRID"):
        with pytest.raises(tc.ArgumentError, match="the tile library has no mode"):
            tcvt([1.0], "hif8", mode)
    with pytest.raises(tc.Error, match="staged"):
        tcvt([1.0], "s16", staged="no")


def check_against_the_twin(source, fmt, count, **options):
    given = edge_codes(source, "s32" if source == fmt else fmt)
    ends = tc.convert([INF, -INF, NAN, 3e9, -70000, 300.5, -2.5, 3.5], source).codes
    given = np.append(np.random.default_rng(count).choice(given, count), ends)
    result = tcvt(tc.from_codes(given, source), fmt, element_flags=True, **options)
    expected = [exact.tcvt(code, source, fmt, **options) for code in given.tolist()]
    assert_equals_exact(result, expected, given, f"{source} to {fmt} {options}")


@each_device
def test_every_pair_and_mode_equals_the_twin(device, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    rng = random.Random(device)
    for (source, fmt), mode in itertools.product(tcvt_pairs(get_device(device)), MODES):
        options = {name: rng.choice([None, False, True]) for name in ("saturate", "staged")}
        check_against_the_twin(source, fmt, 16, rounding=mode, device=device, **options)


@each_device
@pytest.mark.parametrize("pair", ["fp32 s16", "fp16 s16", "fp16 s8"])
def test_the_longer_routes_equal_the_twin(engine, device, pair):
    check_against_the_twin(*pair.split(), 200, staged=True, device=device)
