"""Every unit with blocks of 1 to 64 and 13 to 30 bits, from one probe: `make probes`.

Each gets seeded modes and a place of c. The fit must admit it, and its own choice must give the
bits of a product that it has not seen. So must the fit of each recorded set.
"""

import random
from functools import cache

import numpy as np
import pytest
from support.recordings import SETS, check_fit
from support.units import unit_product

import tilecast as tc
from tilecast.golden.unit_fit.fit import fit
from tilecast.program.products import Product


@cache
def probe():
    return tc.golden.generate("fp16", operation="matmul", probe=True, start="matrix").inputs


@pytest.mark.parametrize("bits", range(13, 31))
@pytest.mark.parametrize("block", range(1, 65))
def test_it_is_recovered(block, bits):
    rng = random.Random(block * 100 + bits)
    unit = {"block": block, "fraction_bits": bits, "sum_bits": rng.choice([23, min(bits, 23)])}
    unit |= {"rounding": rng.choice(["rtz", "rne"]), "alignment": rng.choice(["rtz", "rtz", "rne"])}
    unit |= {"c": rng.choice(["block", "after", "last"])}
    dump = tc.asarray(unit_product(*(x.to_numpy() for x in probe()), **unit))
    found = fit(Product.of(probe(), dump.format, {}), dump)
    assert found is not None, unit
    assert block in found.values("block") and bits in found.values("fraction_bits"), unit
    if block > 1:  # a lone product has too few bits to lose any
        assert (found.values("block"), found.values("fraction_bits")) == ([block], [bits]), unit

    normal = np.random.default_rng(bits).standard_normal
    a, b = normal((16, 150)).astype("f2"), normal((150, 16)).astype("f2")
    c = normal((16, 16)).astype("f4")
    later = tc.matmul(a, b, c, **found.product.settings)
    assert np.array_equal(later.to_numpy(), unit_product(a, b, c, **unit)), unit


@pytest.mark.parametrize(("chip", "name", "result"), SETS)
def test_every_recording(chip, name, result, monkeypatch):
    check_fit(chip, name, result, monkeypatch)
