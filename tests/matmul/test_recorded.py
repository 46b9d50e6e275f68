"""Against what NVIDIA's chips gave, and the values that have been worked out for them."""

import numpy as np
import pytest
from support.recordings import SETS, recorded

import tilecast as tc

each_set = pytest.mark.parametrize("chip, name, result", SETS)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """Compiling each of these kernels takes far longer than running it."""
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")


def test_the_sets_hold_sixty_thousand_results():
    assert sum(recorded(*each)[3].size for each in SETS) == 60_000


@each_set
def test_every_recorded_result_is_reproduced(chip, name, result):
    a, b, c, expected = recorded(chip, name, result)
    np.testing.assert_array_equal(tc.matmul(a, b, c, chip, result).codes, expected.codes)
    for row in range(0, 2000, 200):
        start = 0 if c is None else c.codes[row].item()
        x, y = a.codes[row].ravel().tolist(), b.codes[row].ravel().tolist()
        assert tc.exact.matmul(x, y, name, name, start, chip, result).code == expected.codes[row]


@each_set
def test_every_recorded_result_lies_in_its_enclosure(chip, name, result):
    a, b, c, expected = recorded(chip, name, result)
    unit = tc.Accumulation.of(chip, name, result)
    lower, upper = tc.matmul_enclosure(
        a, b, c, result, fraction_bits=unit.fraction_bits, block=unit.block, accumulator=result
    )
    assert ((lower <= expected) & (expected <= upper)).all()


def test_ada_keeps_too_few_bits_for_the_enclosure_of_fp32_adders():
    a, b, c, expected = recorded("Ada", "e4m3", "fp32")
    x, y, z, d = (np.asarray(each, np.float64) for each in (a, b, c, expected))
    classical = x.shape[-1] * 2.0**-24 * (abs(x) @ abs(y) + abs(z))
    assert np.mean(abs(d - (x @ y + z)) > classical) == pytest.approx(4347 / 5000, abs=0.025)
    lower, upper = tc.matmul_enclosure(a, b, c, block=16)
    assert np.mean((expected < lower) | (expected > upper)) > 0.5


@pytest.mark.parametrize(
    "accumulation, wrong_of_5000",
    [
        (tc.Accumulation(16, 24), 1175),
        (tc.Accumulation(16, 26), 536),
        (tc.Accumulation(8, 25), 1533),
        ("exact", 2093),
        ("pto", 3135),
    ],
    ids=str,
)
def test_the_recordings_tell_other_rules_apart(accumulation, wrong_of_5000):
    a, b, c, expected = recorded("H100", "fp16", "fp32")
    wrong = np.mean(tc.matmul(a, b, c, accumulation).codes != expected.codes)
    assert wrong == pytest.approx(wrong_of_5000 / 5000, abs=0.025)  # we have 2,000 of them


@pytest.mark.parametrize(
    "accumulation, code",
    [
        ("v100", 0x3F800000),
        ("a100", 0x3F800008),
        ("h100", 0x3F80000C),
        ("exact", 0x3F80000E),
        ("pto", 0x3F800010),
    ],
)
def test_one_plus_sixteen_small_products(accumulation, code):
    a, b = [0x1300] * 16, [0x0800] * 16
    assert (
        tc.matmul(tc.from_codes(a, "fp16"), tc.from_codes(b, "fp16"), 1, accumulation).codes == code
    )
    assert tc.exact.matmul(a, b, "fp16", c=0x3F800000, accumulation=accumulation).code == code


def test_a_v100_result_that_is_not_the_nearest():
    a = tc.from_codes([0xB863, 0xBCBB, 0x3716, 0x3FAB], "fp16")
    b = tc.from_codes([0xB748, 0xBD31, 0x3B88, 0x3938], "fp16")
    c = tc.from_codes(0x3EAB6396, "fp32")
    assert tc.matmul(a, b, c, "v100").codes == 0x407257B2
    assert tc.matmul(a, b, c).codes == 0x407257B3


@pytest.mark.parametrize("bits", [13, 23, 25, 30])
def test_a_small_product_beside_two_that_cancel_shows_the_kept_bits(bits):
    unit, ones = tc.Accumulation(4, bits), np.ones(3, np.float32)
    for j, expected in ((bits, 2.0**-bits), (bits + 1, 0)):
        a = np.float32([1, -1, 2.0**-j])
        assert tc.matmul(a, ones, accumulation=unit) == expected
        assert tc.matmul(a, ones) == 2.0**-j


def test_a_tie_shows_the_rounding():
    a, b = np.float32([1, 3 * 2.0**-24]), np.ones(2, np.float32)
    assert tc.matmul(a, b, accumulation=tc.Accumulation(4, 24)).codes == 0x3F800001
    assert tc.matmul(a, b, accumulation=tc.Accumulation(4, 24, "rne")).codes == 0x3F800002


@pytest.mark.parametrize("name, largest, k", [("fp16", 127, 1024), ("e4m3", 7, 256)])
def test_small_integers_give_one_result_in_every_order(name, largest, k):
    rng = np.random.default_rng(k)
    a, b = (rng.integers(-largest, largest + 1, shape) for shape in ((3, k), (k, 5)))
    a[0], b[:, 0] = largest, largest
    for accumulation in ("exact", "pto", "ada", "h100", "b200"):
        result = tc.matmul(tc.convert(a, name), tc.convert(b, name), accumulation=accumulation)
        np.testing.assert_array_equal(result.to_numpy(), a @ b)


@pytest.mark.parametrize(
    "operand_format, mode, code, expected",
    [
        ("hf32", "rne", 0x3F800800, 0x3F800000),
        ("hf32", "rna", 0x3F800800, 0x3F801000),
        ("hf32", "rne", 0x3F801000, 0x3F801000),
        ("tf32", "rne", 0x3F801000, 0x3F800000),
        ("hf32", "rna", 0x3FFFFFAC, 0x40000000),  # 1.99999, which the vendor's golden makes 3
    ],
)
def test_hf32_rounds_both_operands(operand_format, mode, code, expected):
    x = tc.from_codes([code], "fp32")
    for a, b in ((x, [1]), ([1], x)):
        result = tc.matmul(a, b, operand_format=operand_format, operand_rounding=mode)
        assert result.codes == expected
