"""Both executors give the exact model's codes and flags."""

import itertools
import random

import numpy as np
import pytest
from support.edges import edge_codes, valid_codes
from support.judge import check_conversion

import tilecast as tc

PAIRS = list(itertools.product(tc.FORMATS, repeat=2))


@pytest.mark.parametrize(("source", "destination"), PAIRS, ids=str)
@pytest.mark.sweep(every=3)
def test_numpy_in_every_mode(source, destination, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    codes = edge_codes(source, destination)
    for rounding, saturate in itertools.product(tc.Rounding, (False, True)):
        check_conversion(codes, source, destination, rounding=rounding, saturate=saturate)


@pytest.mark.parametrize("source", tc.FORMATS, ids=str)
def test_llvm_on_every_pair_with_seeded_options_and_odd_lengths(source, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    rng = random.Random(source.name)
    for destination in tc.FORMATS:
        codes = edge_codes(source, destination)
        check_conversion(
            np.resize(codes, len(codes) + rng.randrange(64) | 1),
            source,
            destination,
            rounding=rng.choice(list(tc.Rounding)),
            saturate=rng.random() < 0.5,
            profile=rng.choice(["pto", "ocp", "ascend"]),
        )


@pytest.mark.parametrize("profile", ["ocp", "ascend"])
@pytest.mark.parametrize("source", ["fp64", "fp32", "bf16", "hif8", "e5m2", "e8m0", "s32"])
def test_other_profiles(source, profile, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    for destination, saturate in itertools.product(tc.FORMATS, (False, True)):
        codes = edge_codes(source, destination)
        check_conversion(codes, source, destination, saturate=saturate, profile=profile)


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", ["fp32", "fp16"])
def test_hybrid(source, saturate, engine):
    rng = np.random.default_rng(1)
    if source == "fp16":
        codes = valid_codes(tc.get_format(source))[::7]
    else:
        scattered = rng.integers(100 << 23, 145 << 23, 3000, dtype=np.uint32)
        # With one fraction bit kept, these sit on and beside their own threshold.
        level = np.arange(1 << 14, dtype=np.uint32)[::13]
        level = np.concatenate([level, np.arange(64, dtype=np.uint32) * 0x0101 & 0x3FFF])
        balanced = [136 << 23 | level << 8 & 0x3FC000 | level + step & 0x3FFF for step in (0, 1)]
        codes = np.concatenate([edge_codes(source, "hif8"), scattered, *balanced])
    check_conversion(codes, source, "hif8", rounding="hybrid", saturate=saturate, profile="ascend")
