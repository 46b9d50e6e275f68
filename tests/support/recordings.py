"""The dot products that were recorded on NVIDIA's chips."""

import numpy as np
import pytest

import tilecast as tc
from support.shared import VECTORS
from tilecast.golden.unit_fit import fit as fitting
from tilecast.program.products import Product

CHIPS = {
    "V100": ["fp16"],
    "A100": ["fp16", "bf16", "tf32"],
    **{chip: ["fp16", "bf16", "tf32", "e4m3", "e5m2"] for chip in ("Ada", "H100", "B200")},
}
SETS = [
    (chip, name, result)
    for chip, names in CHIPS.items()
    for name in names
    for result in (["fp32"] if name in ("bf16", "tf32") else ["fp32", "fp16"])
]


def recorded(chip, name, result):
    path = VECTORS / "tensor-cores" / f"{chip}_{name}.npz"
    if not path.is_file():
        pytest.skip(f"the recorded results are not in {path.parent}")
    with np.load(path) as data:
        a, b = tc.from_codes(data["a"][:, None], name), tc.from_codes(data["b"][..., None], name)
        without_c = chip == "H100" and name in ("e4m3", "e5m2") and result == "fp32"
        c = None if without_c else tc.from_codes(data["c"][:, None, None], "fp32")
        return a, b, c, tc.from_codes(data[f"d_{result}"][:, None, None], result)


def check_fit(chip, name, result, monkeypatch):
    """From the first half of the rows, the fit admits the chip and predicts the other half."""
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")  # each unit runs too briefly to compile
    seen, unseen = (
        [
            x if x is None else tc.from_codes(x.codes[half], x.format)
            for x in recorded(chip, name, result)
        ]
        for half in (slice(1000), slice(1000, None))
    )
    product = Product.of(seen[:3], seen[3].format, {})
    found = fitting.fit(product, seen[3])
    assert chip.lower() in found.presets

    def misses(fit):
        predicted = tc.matmul(*unseen[:3], format=result, **fit.product.settings)
        return np.count_nonzero(predicted.codes != unseen[3].codes)

    assert misses(found) == 0
    # A fit prefers a chip that it admits, so it must also do without knowing any.
    monkeypatch.setattr(fitting, "CHIPS", {})
    unaided = fitting.fit(product, seen[3])
    # An FP16 accumulator can hide the terms' width in all the rows that were seen.
    assert misses(unaided) <= (len(unaided.values("fraction_bits")) > 1)
