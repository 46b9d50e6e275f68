"""tc.quantize and tc.dequantize."""

import itertools

import numpy as np
import pytest
from support.edges import edge_codes
from support.judge import assert_equals_exact
from support.shared import vector_rows
from support.vectors_by import column, expected, grouped

import tilecast as tc
from tilecast.exact.quantize import dequantize as exact_dequantize
from tilecast.exact.quantize import quantize as exact_quantize

NX, NV, OF = tc.Flags.NX, tc.Flags.NV, tc.Flags.OF


def test_quantize_gives_the_specifications_results(engine):
    for (fmt, mode, saturate), rows in grouped(
        "quantize.csv", "destination", "rounding", "saturate"
    ):
        result = tc.quantize(
            tc.from_codes(column(rows, "input"), "fp32"),
            fmt,
            multiplier=tc.from_codes(column(rows, "multiplier"), "fp32"),
            zero_point=column(rows, "zero_point"),
            rounding=mode,
            saturate=saturate == "1",
            element_flags=True,
        )
        assert_equals_exact(result, expected(rows), column(rows, "input"), f"{fmt} {mode}")


def test_dequantize_gives_the_specifications_results(engine):
    for (fmt, mode), rows in grouped("dequantize.csv", "source", "rounding"):
        result = tc.dequantize(
            tc.from_codes(column(rows, "input"), fmt),
            multiplier=tc.from_codes(column(rows, "multiplier"), "fp32"),
            zero_point=column(rows, "zero_point"),
            rounding=mode,
            element_flags=True,
        )
        assert_equals_exact(result, expected(rows), column(rows, "input"), f"{fmt} {mode}")


@pytest.mark.parametrize("name", ["quantize.csv", "dequantize.csv"])
def test_the_exact_model_gives_the_specifications_results(name):
    for row in vector_rows(name):
        options = {
            "multiplier_code": int(row["multiplier"], 0),
            "zero_point": int(row["zero_point"]),
            "rounding": row["rounding"],
        }
        code = int(row["input"], 0)
        if "source" in row:
            result = exact_dequantize(code, row["source"], **options)
        else:
            saturate = row["saturate"] == "1"
            result = exact_quantize(code, "fp32", row["destination"], saturate=saturate, **options)
        assert [result] == expected([row]), row


def short_fractions(rng, count, bits):
    """With few significant bits, products are often whole numbers or ties."""
    dropped = rng.integers(0, bits + 1, count)
    return rng.integers(0, 1 << bits, count) >> dropped << dropped


def check_quantize(codes, source, fmt, multipliers, zero_points, **options):
    result = tc.quantize(
        tc.from_codes(codes, source),
        fmt,
        multiplier=tc.from_codes(multipliers, "fp32"),
        zero_point=zero_points,
        element_flags=True,
        **options,
    )
    cases = np.broadcast(codes, multipliers, zero_points)
    wanted = [
        exact_quantize(code, source, fmt, multiplier_code=k, zero_point=z, **options)
        for code, k, z in cases
    ]
    assert_equals_exact(result, wanted, codes, f"{source} to {fmt} {options}")


@pytest.mark.parametrize("rounding", tc.Rounding)
def test_products_of_every_size(rounding, engine):
    rng, count = np.random.default_rng(list(tc.Rounding).index(rounding)), 701
    for fmt, saturate in itertools.product(map(tc.get_format, ("s8", "u8")), (False, True)):
        fields = rng.integers(0, 255, count)
        sizes = np.where(rng.random(count) < 0.5, 10, 62)
        partners = (254 - fields + rng.integers(-5, sizes)).clip(0, 254)
        codes = rng.integers(0, 2, count) << 31 | fields << 23 | short_fractions(rng, count, 23)
        multipliers = (partners << 23 | short_fractions(rng, count, 23)).clip(1)
        zero_points = rng.integers(fmt.min, fmt.max + 1, count)
        check_quantize(
            codes, "fp32", fmt, multipliers, zero_points, rounding=rounding, saturate=saturate
        )


@pytest.mark.parametrize("rounding", tc.Rounding)
def test_runs_of_moderate_products(rounding, engine):
    """One huge product or NaN sends its neighbours down the kernel's general path too."""
    rng, count = np.random.default_rng(7), 800
    fields = rng.integers(0, 255, count)
    sizes = np.where(
        rng.random(count) < 0.8, rng.integers(-4, 11, count), rng.integers(-60, 0, count)
    )
    partners = (254 - fields.clip(1) + sizes).clip(0, 254)
    codes = rng.integers(0, 2, count) << 31 | fields << 23 | short_fractions(rng, count, 23)
    codes[:6] = [0, 1 << 31, 1, 0x7FFFFF, 0x44FFFFFF, 0xC4FFFFFF]
    multipliers = (partners << 23 | short_fractions(rng, count, 23)).clip(1)
    multipliers[:6] = [*[0x7F7FFFFF] * 4, 0x3FFFFFFF, 0x3FFFFFFF]
    moderate = (codes >> 23 & 0xFF).clip(1) + (multipliers >> 23).clip(1) <= 264
    codes, multipliers = codes[moderate], multipliers[moderate]
    zero_points = rng.integers(-128, 128, codes.size)
    for saturate in (False, True):
        check_quantize(
            codes, "fp32", "s8", multipliers, zero_points, rounding=rounding, saturate=saturate
        )


@pytest.mark.parametrize("source", tc.FORMATS, ids=str)
def test_every_source_type_is_read_exactly(source, engine):
    rng = np.random.default_rng(source.type_code)
    codes = rng.permutation(edge_codes(source, "s8"))[:300]
    if not source.is_integer:
        codes = np.append(codes, np.array([0, source.max_code, source.min_code], codes.dtype))
    fields = np.where(rng.random(codes.size) < 0.3, rng.integers(0, 255, codes.size), 127)
    multipliers = (fields << 23 | short_fractions(rng, codes.size, 23)).clip(1)
    small = np.abs(np.asarray(tc.from_codes(codes, source), np.float64)) < 500
    for saturate in (False, True) if engine == "numpy" else (rng.random() < 0.5,):
        options = {"rounding": rng.choice(list(tc.Rounding)), "saturate": saturate}
        check_quantize(codes, source, "s8", multipliers, -3, **options)
        check_quantize(
            codes[small], source, "s8", multipliers[small] % (1 << 23) | 127 << 23, -3, **options
        )


@pytest.mark.parametrize("saturate", [False, True])
def test_fp64_products_of_every_size(saturate, engine):
    rng, count = np.random.default_rng(5), 1500
    fields = rng.integers(0, 255, count)
    partners = 1023 + 127 - fields + rng.integers(-5, 100, count)
    codes = rng.integers(0, 2, count) << 63 | partners << 52 | short_fractions(rng, count, 52)
    multipliers = (fields << 23 | short_fractions(rng, count, 23)).clip(1)
    check_quantize(codes.view(np.uint64), "fp64", "u8", multipliers, 7, saturate=saturate)


@pytest.mark.parametrize("rounding", tc.Rounding)
@pytest.mark.parametrize("fields", [[0, 0, 1, 127, 246, 247, 248, 254], [1, 2, 127, 244, 245]])
def test_dequantize_matches_the_exact_model(rounding, fields, engine):
    rng, count = np.random.default_rng(2), 401
    codes, zero_points = rng.integers(0, 256, (2, count), dtype=np.uint8)
    fields = rng.choice(fields, count)
    multipliers = (fields << 23 | short_fractions(rng, count, 23) >> rng.choice([0, 18], count)) | 1
    result = tc.dequantize(
        codes,
        multiplier=tc.from_codes(multipliers, "fp32"),
        zero_point=zero_points,
        rounding=rounding,
        element_flags=True,
    )
    wanted = [
        exact_dequantize(code, "u8", multiplier_code=k, zero_point=z, rounding=rounding)
        for code, k, z in np.broadcast(codes, multipliers, zero_points)
    ]
    assert_equals_exact(result, wanted, codes)


def test_dequantize_equals_an_ieee_multiplication(engine):
    q = np.arange(-128, 128, dtype=np.int8)
    k = np.random.default_rng(0).lognormal(0, 9, (50, 1)).astype(np.float32)
    result = tc.dequantize(q, multiplier=k, zero_point=5)
    assert result.tobytes() == ((q.astype(np.float32) - 5) * k).tobytes()


@pytest.mark.parametrize(
    ("rounding", "wanted"),
    [("rtp", [2, 1]), ("rtm", [1, 0]), ("rtz", [1, 0]), ("rto", [1, 1]), ("rne", [1, 1])],
)
def test_a_tiny_product_is_not_lost_in_the_zero_point(rounding, wanted, engine):
    x = np.float32([1e-30, -1e-30])
    result = tc.quantize(x, "s8", multiplier=1e-30, zero_point=1, rounding=rounding)
    assert (result.tolist(), result.flags) == (wanted, NX)


@pytest.mark.parametrize(("rounding", "wanted"), [("rne", 2), ("rna", 3), ("rtz", 2), ("rto", 3)])
def test_the_mode_acts_on_the_sum(rounding, wanted):
    assert tc.quantize(np.float32(-0.5), "s8", zero_point=3, rounding=rounding).item() == wanted


def test_fp64_is_not_rounded_to_fp32_first():
    assert tc.quantize([0.5 + 2.0**-40, 0.5], "s8").tolist() == [1, 0]


def test_a_python_multiplier_stands_for_the_nearest_fp32_value():
    assert tc.dequantize(np.int8(1), multiplier=0.1).codes == 0x3DCCCCCD
    assert tc.quantize([10.0], "s8", multiplier=0.1, rounding="rtp").tolist() == [2]
    assert tc.quantize([10.0], "s8", multiplier=3).tolist() == [30]


def test_specials_and_range(engine):
    x = np.float32([np.nan, np.inf, -np.inf, 300, -300])
    clamped = tc.quantize(x, "s8", zero_point=1, element_flags=True)
    wrapped = tc.quantize(x, "s8", zero_point=1, saturate=False, element_flags=True)
    assert clamped.tolist() == [0, 127, -128, 127, -128]
    assert wrapped.tolist() == [0, 127, -128, 45, -43]
    for result in (clamped, wrapped):
        assert result.element_flags.tolist() == [NV, OF | NX, OF | NX, 0, 0]


def test_per_channel_parameters_broadcast_and_out_is_filled(engine):
    x = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32).T
    k, z = np.float32([[1], [2], [30], [4.5], [500]]), np.arange(7)
    out = np.empty((5, 7), np.uint8)
    tc.quantize(x, "u8", multiplier=k, zero_point=z, out=out)
    for row, col in np.ndindex(x.shape):
        alone = tc.quantize(x[row, col], "u8", multiplier=k[row, 0], zero_point=z[col])
        assert out[row, col] == alone.item()
    back = np.empty((5, 7), np.float32)
    tc.dequantize(out, multiplier=k, zero_point=z, out=back)
    assert np.array_equal(back, (out - z) * k)


def test_empty_arrays():
    assert tc.quantize(np.zeros((0, 3)), "s8", multiplier=[1, 2, 3]).shape == (0, 3)
    assert tc.quantize([], "s8", multiplier=[], zero_point=[]).shape == (0,)


def test_host_error_settings_change_nothing():
    with np.errstate(all="raise"):
        assert tc.quantize([1e300], "s8", multiplier=1.5e-45).tolist() == [127]
        assert tc.dequantize(np.int8([127]), multiplier=3e38).flags == OF | NX


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"multiplier": k}, "multiplier must be positive, finite and not zero")
            for k in (0.0, -0.0, -1.0, 0, np.inf, np.nan, 1e39, 1e-50, np.float32(-2))
        ),
        ({"multiplier": [1.0, -2.0]}, "not -2.0 at index 1"),
        ({"multiplier": "2"}, "the multiplier must be a number"),
        ({"multiplier": None}, "the multiplier must be a number"),
        ({"multiplier": [1, 2, 3]}, "do not broadcast"),
        ({"zero_point": 128}, "from -128 to 127 for S8, not 128"),
        ({"zero_point": 1 << 40}, "from -128 to 127"),
        ({"zero_point": 0.5}, "whole number"),
        ({"zero_point": np.nan}, "whole number"),
        ({"zero_point": [0, -129]}, "not -129 at index 1"),
        ({"zero_point": True}, "the zero point must be a number"),
        ({"rounding": 1}, "must be a name"),
        ({"rounding": "hybrid"}, "no HYBRID"),
        ({"element_flags": "no"}, "True or False"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(tc.Error, match=message):
        tc.quantize([1.0, 2.0], "s8", **options)
    with pytest.raises(tc.Error, match=message):
        tc.dequantize(np.int8([1, 2]), **options)


def test_bad_types_are_named():
    with pytest.raises(ValueError, match="S8 or U8, not S16"):
        tc.quantize([1.0], "s16")
    with pytest.raises(TypeError, match="S8 or U8 elements, not S64"):
        tc.dequantize([1])
    with pytest.raises(tc.EncodingError, match="index 1"):
        tc.quantize(tc.from_codes([0, 1], "tf32"), "s8")


def test_tensors_as_elements_and_as_parameters():
    torch = pytest.importorskip("torch")
    x, k = torch.tensor([[1.5, -2.0]], dtype=torch.bfloat16), torch.tensor([2.0, 4.0])
    q = tc.quantize(x, torch.int8, multiplier=k, zero_point=torch.tensor(1))
    assert q.tolist() == [[4, -7]]
    assert tc.dequantize(q.to_torch(), multiplier=1 / k, zero_point=1).tolist() == x.tolist()
