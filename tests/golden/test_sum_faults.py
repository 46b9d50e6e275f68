"""`generate` and `explain` for sums, against orders written in NumPy."""

import numpy as np
import pytest
from support.causes import check_pasted_back
from support.command import tilecast

import tilecast as tc


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "auto")  # NumPy takes a step for each term


def one_by_one(x):
    return np.add.accumulate(np.insert(x, 0, 0, -1), -1, x.dtype)[..., -1]


def tree(x):
    while x.shape[-1] > 1:
        even = x.shape[-1] // 2 * 2
        x = np.concatenate([x[..., 0:even:2] + x[..., 1:even:2], x[..., even:]], -1)
    return x[..., 0]


def filled(x, multiple):
    return np.pad(x, [(0, 0), (0, -x.shape[1] % multiple)])


def halves(x):
    x = filled(x, 512)
    while x.shape[1] > 1:
        x = np.add(*np.split(x, 2, 1))
    return x[:, 0]


def vectors(x):
    lanes = 256 // x.itemsize
    return filled(x, lanes).reshape(len(x), -1, lanes)


KERNELS = {
    "pairwise": tree,
    "950-row": lambda x: one_by_one(tree(vectors(x))),
    "backwards": lambda x: one_by_one(x[:, ::-1]),
    "halves": halves,
    "lane-by-lane": lambda x: tree(one_by_one(vectors(x).swapaxes(1, 2))),
    "summed-in-fp64": lambda x: one_by_one(x.astype(float)).astype(x.dtype),
    "pairwise drop-tail": lambda x: tree(x[:, : -(x.shape[1] % (256 // x.itemsize))]),
}


@pytest.mark.parametrize("planted", KERNELS)
@pytest.mark.sweep(every=3)
def test_the_order_is_named_and_its_options_paste_back(planted):
    words = ["--op", "sum", "--from", "fp32", "--shape", "24x300"]
    assert "24x300 FP32 to 24x1 FP32" in tilecast("generate", ".", *words).out
    x = np.fromfile("input.bin", np.float32).reshape(24, 300)
    with np.errstate(all="ignore"):
        dump = KERNELS[planted](x)
        golden = np.fromfile("golden.bin", np.float32)
        assert np.array_equal(golden, one_by_one(x), equal_nan=True)
    np.where(np.isnan(dump), np.float32("nan"), dump).tofile("y.bin")
    cause, *alike = tilecast("explain", "input.bin", "y.bin", *words, "--json").json["causes"]
    assert set(cause["names"]) == set(planted.split())
    assert len(alike) == 2 * ("drop-tail" in planted)  # on 256 terms, both isBinary are pairwise
    check_pasted_back(["explain", "input.bin", "y.bin", *words], cause, "y.bin")


@pytest.mark.parametrize("source", ["fp32", "fp16"])
def test_the_usual_case_tells_the_devices_orders_apart(source):
    x = tc.golden.generate(source, operation="sum").input
    orders = ["sequential", "pairwise", "exact", "950-row", "a2-row", "950-binary", "a2-binary"]
    assert len({tc.sum(x, order=order).tobytes() for order in orders}) == len(orders)


def test_an_order_can_also_be_given_as_a_quirk():
    case = tc.golden.generate("fp32", operation="sum", shape=(8, 300), quirks=["lane-by-lane"])
    assert case.golden.tobytes() == tc.sum(case.input, order="lane-by-lane").tobytes()
    causes = tc.golden.explain(case.input, case.golden, operation="sum").causes
    assert causes[0].options == ("--order", "lane-by-lane")


def test_every_other_order_and_accumulator_is_named():
    x = tc.golden.generate("fp32", operation="sum", shape=(8, 256)).input
    orders = ["sequential", "exact", "950-column", "a2-column", "950-binary", "a2-binary"]
    others = [{"order": name} for name in (*orders, "a2-row", "a2-special")]
    others += [{"accumulator": name} for name in ("fp16", "bf16")]
    for other in others:
        dump = tc.sum(x, format="fp32", **{"order": "950-row", **other})
        causes = tc.golden.explain(x, dump, operation="sum", order="950-row").causes
        ((name, value),) = other.items()
        assert (f"--{name}", value) in [cause.options for cause in causes], other


def test_a_column_sum_on_the_other_chip():
    words = [
        "--op",
        "col_sum",
        "--from",
        "fp16",
        "--shape",
        "32x64",
        "--valid",
        "27x50",
        "--binary",
    ]
    assert tilecast("generate", ".", *words, "--device", "a2").status == 0
    x = tc.load("input.bin", "fp16", shape=(32, 64), valid=(27, 50))
    golden = np.fromfile("golden.bin", np.uint16)
    assert golden.tolist() == [*tc.ascend.col_sum(x, True, "a2").codes.tolist(), *[0] * 14]
    (cause,) = tilecast("explain", "input.bin", "golden.bin", *words, "--json").json["causes"]
    assert cause["options"] == ["--order", "a2-binary"]
    check_pasted_back(["explain", "input.bin", "golden.bin", *words], cause, "golden.bin")


def test_arrays_and_a_wider_accumulator():
    x = np.random.default_rng(0).standard_normal((3, 200, 40)).astype(np.float16)
    dump = one_by_one(x.swapaxes(1, 2).astype(np.float32)).astype(np.float16)
    explanation = tc.golden.explain(x, dump, operation="sum", axis=1)
    assert ("--accumulator", "fp32") in [cause.options for cause in explanation.causes]


def test_integers_wrap_and_corruption_gets_no_cause():
    case = tc.golden.generate("s16", operation="row_sum", shape=(64, 70))
    sums = case.input.to_numpy().sum(1, np.int16)
    assert tc.golden.explain(case.input, sums, operation="row_sum")
    sums[[3, 17, 40]] += np.int16([77, -1234, 9])
    assert not tc.golden.explain(case.input, sums, operation="row_sum").causes


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--op row_sum --axis 0", "for another, use sum"),
        ("--op col_sum --shape 64", "needs a shape"),
        ("--op sum --axis 2", "axis"),
        ("--op sum --binary", "goes with col_sum"),
        ("--op sum --order a2-special", "128, 256"),
        ("--op add --axis 0", "--axis needs"),
    ],
)
def test_refusals(words, message, tmp_path):
    outcome = tilecast("generate", tmp_path, "--from", "fp32", *words.split())
    assert outcome.status == 2 and message in outcome.err, outcome.err
