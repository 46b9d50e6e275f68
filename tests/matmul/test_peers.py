"""Against code that others wrote, on what no recording covers: wide exponents and long chains."""

import gmpy2
import numpy as np
import pytest
from support.products import scattered

import tilecast as tc


def tensor(x):
    x = x.copy()
    return (tc.convert(x, "fp32") if x.format.name == "TF32" else x).to_torch()


@pytest.mark.sweep
@pytest.mark.parametrize(
    "chip, kind, architecture, instruction",
    [
        ("v100", "MMA", "Volta", "m8n8k4.f32.f16.f16.f32"),
        ("v100", "MMA", "Volta", "m8n8k4.f16.f16.f16.f16"),
        ("a100", "MMA", "Ampere", "m16n8k16.f32.bf16.bf16.f32"),
        ("a100", "MMA", "Ampere", "m16n8k8.f32.tf32.tf32.f32"),
        ("a100", "MMA", "Ampere", "m16n8k16.f16.f16.f16.f16"),
        ("ada", "MMA", "Ada Lovelace", "m16n8k16.f32.bf16.bf16.f32"),
        ("ada", "MMA", "Ada Lovelace", "m16n8k32.f32.e5m2.e4m3.f32"),
        ("ada", "MMA", "Ada Lovelace", "m16n8k32.f16.e5m2.e5m2.f16"),
        ("h100", "MMA", "Hopper", "m16n8k16.f32.bf16.bf16.f32"),
        ("h100", "MMA", "Hopper", "m16n8k16.f16.f16.f16.f16"),
        ("h100", "WGMMA", "Hopper", "m64n8k32.f32.e4m3.e5m2"),
        ("b200", "MMA", "Blackwell", "m16n8k8.f32.tf32.tf32.f32"),
        ("b200", "MMA", "Blackwell", "m16n8k16.f16.f16.f16.f16"),
    ],
)
def test_presets_equal_mmasim(chip, kind, architecture, instruction, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    unit = getattr(pytest.importorskip("mmasim.nv_ptx.sim"), kind)(architecture, instruction)
    result, left, right = instruction.replace(".f", ".fp").split(".")[1:4]
    a, b = scattered(left, (40, 64), 1), scattered(right, (40, 64), 2).T
    c = scattered(result, (40, 40), 3)
    c.codes[:, ::2] = 0
    expected = tc.asarray(unit.arithmetic_op(tensor(a), tensor(b), tensor(c)))
    np.testing.assert_array_equal(tc.matmul(a, b, c, chip, result).codes, expected.codes)


@pytest.mark.sweep
def test_mx_scales_enter_the_block_model_as_in_mmasim():
    fdpa = pytest.importorskip("mmasim.arithmetic.fdpa")
    rng = np.random.default_rng(4)
    a, b = scattered("e4m3", (24, 32), 1), scattered("e5m2", (24, 32), 2).T
    s, t = (tc.from_codes(rng.integers(30, 200, n, np.uint8), "e8m0") for n in ((24, 1), (1, 24)))
    c = scattered("fp32", (24, 24), 3)
    unit = fdpa.MMA_ST_FDPA(25, "RZ-FP32", 32, -133, "e4m3", "e5m2")
    expected = tc.asarray(unit(*map(tensor, (a, b, c, s, t))))
    x, y = tc.BlockArray(a, s, "mxfp8"), tc.BlockArray(b, t, "mxfp8_e5m2", axis=0)
    result = tc.matmul(x, y, c, "block=32,fraction_bits=25,floor=-133")
    np.testing.assert_array_equal(result.codes, expected.codes)


@pytest.mark.parametrize("name, bits", [("fp32", 32), ("fp64", 64)])
def test_exact_sums_and_fused_chains_equal_mpfr(name, bits):
    a, b = scattered(name, (8, 12), 1), scattered(name, (8, 12), 2).T
    exact = tc.matmul(a, b, format=name).to_numpy()
    chain = tc.matmul(a, b, accumulation="pto", format=name, accumulator=name).to_numpy()
    narrow, wide = gmpy2.ieee(bits), gmpy2.context(precision=5000)
    for i, j in np.ndindex(8, 8):
        fused = total = gmpy2.mpfr(0)
        for x, y in zip(a[i].tolist(), b[:, j].tolist(), strict=True):
            fused, total = narrow.fma(x, y, fused), wide.fma(x, y, total)
        np.testing.assert_equal(
            [exact[i, j], chain[i, j]], [float(narrow.plus(total)), float(fused)]
        )
