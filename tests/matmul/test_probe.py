"""The fit of a matrix unit: from a probe, and from what NVIDIA's chips gave."""

import numpy as np
import pytest
from support.command import tilecast
from support.recordings import check_fit
from support.units import unit_product

import tilecast as tc
from tilecast.golden.unit_fit import fit as fitting
from tilecast.program.products import Product


def values(x):
    wide = x.dequantize("fp64") if isinstance(x, tc.BlockArray) else tc.convert(x, "fp64")
    return wide.to_numpy()


def test_one_run_makes_later_goldens_exact(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unit = {"block": 64, "fraction_bits": 30, "rounding": "rne"}
    shape = ["--op", "matmul", "--from", "fp16", "--shape", "64x128x64"]
    assert tilecast("generate", "probe", *shape, "--probe").status == 0
    a, b = (np.fromfile(f"probe/input_{x}.bin", "f2") for x in "ab")
    unit_product(a.reshape(64, 128), b.reshape(128, 64), **unit).tofile("output.bin")
    found = tilecast(
        "explain", "probe/input_a.bin", "probe/input_b.bin", "output.bin", *shape, "--json"
    ).json
    (cause,) = found["causes"]
    assert cause["options"] == ["--accumulation", "block=64,fraction_bits=30,rounding=rne"]
    assert any("where c is added" in note for note in found["notes"])

    normal = np.random.default_rng(0).standard_normal
    a, b = normal((8, 300)).astype("f2"), normal((300, 8)).astype("f2")
    np.save("a.npy", a), np.save("b.npy", b)
    tilecast(
        "generate",
        "case",
        "--op",
        "matmul",
        "--input",
        "a.npy",
        "--input",
        "b.npy",
        *cause["options"],
    )
    assert (tmp_path / "case" / "golden.bin").read_bytes() == unit_product(a, b, **unit).tobytes()


def fitted(inputs, dump):
    dump = tc.asarray(dump)
    return fitting.fit(Product.of(inputs, dump.format, {}), dump)


@pytest.mark.parametrize(
    ("source", "least_exponent", "unit"),
    [
        ("fp16", -14, {"block": 1, "fraction_bits": 13, "sum_bits": 13, "c": "last"}),
        ("bf16", -126, {"block": 7, "fraction_bits": 27, "alignment": "rtm", "c": "after"}),
        ("fp32", -126, {"block": 3, "fraction_bits": 24, "rounding": "rna"}),
        ("e4m3", -6, {"block": 32, "fraction_bits": 30, "rounding": "rne"}),
        ("e5m2", -14, {"block": 12, "fraction_bits": 16, "sum_bits": 14}),
        ("mxfp4_e1m2", None, {"block": 64, "fraction_bits": 25}),
    ],
    ids=str,
)
@pytest.mark.sweep(every=3)
def test_a_probe_of_each_type_leaves_nothing_open(source, least_exponent, unit):
    if least_exponent is None:  # the scales would count in the stored exponents
        inputs = tc.golden.generate(source, operation="matmul", probe=True, start="matrix").inputs
        dump = tc.matmul(*inputs, tc.Accumulation(**unit))
    else:
        case = tc.golden.generate(
            source, operation="matmul", probe=True, start="matrix", shape=(64, 64, 64)
        )
        a, b, c = inputs = case.inputs
        dump = unit_product(
            values(a), values(b), c.to_numpy(), least_exponent=least_exponent, **unit
        )
    found = fitted(inputs, dump)
    assert found.product["accumulation"] == tc.Accumulation(**unit)
    assert found.product["accumulator"] is None
    assert sum(family.units.size for family in found.families) == 1


def test_an_fp16_result_still_shows_an_fp32_accumulator():
    case = tc.golden.generate(
        "fp16", "fp16", operation="matmul", probe=True, start="bias", shape=(64, 64, 64)
    )
    a, b, c = (x.to_numpy() for x in case.inputs)
    dump = unit_product(a, b, np.tile(c, (64, 1)), block=16, fraction_bits=26).astype("f2")
    assert np.isfinite(dump).all()
    found = fitted(case.inputs, dump)
    assert found.product.settings["accumulator"] == tc.get_format("fp32")
    assert (found.values("block"), found.values("fraction_bits")) == ([16], [26])


def test_a_tree_of_adders_lies_outside_the_model():
    a, b = tc.golden.generate("fp16", operation="matmul", probe=True, shape=(32, 32, 32)).inputs
    terms = (values(a)[:, :, None] * values(b)).astype("f4")
    while terms.shape[1] > 1:
        terms = terms[:, ::2] + terms[:, 1::2]
    explanation = tc.golden.explain((a, b), terms[:, 0], operation="matmul")
    assert not explanation.causes and explanation.nearest is None
    assert "outside the model" in str(explanation) and "within the enclosure" in str(explanation)


@pytest.mark.parametrize(
    "recording",
    ["V100 fp16 fp32", "A100 tf32 fp32", "Ada e4m3 fp32", "H100 bf16 fp32", "B200 e5m2 fp16"],
)
def test_recordings_admit_the_published_unit_and_predict_other_rows(recording, monkeypatch):
    check_fit(*recording.split(), monkeypatch)


def test_a_width_that_only_a_few_elements_rule_out_is_not_left_open():
    seeded = np.random.default_rng(3)
    a, b = seeded.random((64, 208)).astype("f2"), seeded.random((208, 64)).astype("f2")
    unit = {"block": 8, "rounding": "rne", "c": "after"}
    dump = unit_product(a, b, fraction_bits=36, **unit)
    found = fitted((tc.asarray(a), tc.asarray(b)), dump)
    assert found.values("fraction_bits") == list(range(26, 41))
    for alignment in ("rtz", "rne", "rna"):
        assert (unit_product(a, b, fraction_bits=25, alignment=alignment, **unit) != dump).any()
