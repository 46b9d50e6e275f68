"""`explain --op matmul` on dumps that NumPy got wrong on purpose."""

import ml_dtypes
import numpy as np
import pytest
from support.causes import check_pasted_back
from support.command import tilecast
from support.units import unit_product

import tilecast as tc

M, K, N = 12, 24, 10
NORMAL = np.random.default_rng(0).standard_normal
A, B, C = NORMAL((M, K)).astype("f2"), NORMAL((K, N)).astype("f2"), NORMAL((M, N)).astype("f4")


def exact(a=A, b=B, c=C):
    return a.astype(float) @ b.astype(float) + c


def truncated(x):
    near = x.astype("f2")
    return np.where(np.abs(near) > np.abs(x), np.nextafter(near, np.float16(0)), near)


def halves(a=A, b=B):
    middle = K // 2
    first = exact(a[:, :middle], b[:middle]).astype("f2")
    return first + exact(a[:, middle:], b[middle:], 0).astype("f2")


def explain(inputs, dump, **options):
    return tc.golden.explain(inputs, dump, operation="matmul", **options)


def names(explanation):
    return [set(cause.names) for cause in explanation.causes]


FAULTS = {
    "k-tail=5": exact(A[:, :-5], B[:-5]).astype("f4"),
    "transposed-a": exact(A.reshape(K, M).T).astype("f4"),
    "untransposed-b": exact(A, B.T.reshape(K, N)).astype("f4"),
    "c-last": exact(c=0).astype("f4") + C,
    "no-c": exact(c=0).astype("f4"),
    "halves-in-fp16": halves(),
    "rtz": truncated(exact()),
    "via-bf16": exact().astype(ml_dtypes.bfloat16).astype("f4"),
    "transposed-b k-tail=1 rtz": truncated(exact(A[:, :-1], B.reshape(N, K).T[:-1])),
    "transposed-a halves-in-fp16": halves(A.reshape(K, M).T).astype("f4"),
}


@pytest.mark.parametrize("planted", FAULTS)
def test_it_is_named_and_its_options_paste_back(planted):
    dump = FAULTS[planted]
    for name, x in zip("abcd", (A, B, C, dump), strict=True):
        x.tofile(f"{name}.bin")
    command = ["explain", "a.bin", "b.bin", "c.bin", "d.bin", "--op", "matmul", "--from", "fp16"]
    command += ["--shape", f"{M}x{K}x{N}", "--to", dump.dtype.name, "--json"]
    outcome = tilecast(*command)
    (cause,) = outcome.json["causes"]
    assert outcome.status == 1 and set(cause["names"]) == set(planted.split())
    check_pasted_back(command, cause, "d.bin")


@pytest.mark.parametrize(("kept", "name"), [(11, "hf32-rna-operands"), (10, "tf32-rna-operands")])
def test_hf32(kept, name):
    a, b = NORMAL((M, K)).astype("f4"), NORMAL((K, N)).astype("f4")
    a.view("u4")[0] &= 0xFFFFF800  # for some ties
    lost = 1 << (23 - kept)
    short = [((x.view("u4") + lost // 2) // lost * lost).astype("u4").view("f4") for x in (a, b)]
    first, *others = names(explain((a, b), exact(*short, 0).astype("f4")))
    assert first == {name} and others == [{"fp16-rna-operands"}] * (kept == 10)  # as many bits


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("shifted-scales-a=+1", lambda x, y: (np.roll(x, -1, 1), y)),
        ("shifted-scales-a=-1:flat", lambda x, y: (np.roll(x, 1), y)),
        ("shifted-scales-ab=+1:clamped", lambda x, y: (x[:, [1, 2, 3, 3]], y[[1, 2, 3, 3]])),
        ("transposed-scales-b", lambda x, y: (x, y.reshape(N, 4).T)),
        ("scale-codes=+1", lambda x, y: (x, 2 * y)),
    ],
)
def test_scales(name, wrong):
    a, b = tc.golden.generate("mxfp4", operation="matmul", shape=(M, 128, N)).inputs
    x, y = wrong(*(2.0 ** (each.scales.codes.astype(int) - 127) for each in (a, b)))
    left, right = (tc.convert(each.elements, "fp64").to_numpy() for each in (a, b))
    dump = (left * x.repeat(32, 1)) @ (right * y.repeat(32, 0))
    assert names(explain((a, b), dump.astype("f4"))) == [{name}]


def test_a_transposed_result():
    (cause,) = explain((A, B, C), exact().astype("f4").T.tobytes()).causes
    assert cause.options == ("--out-layout", "dn")


def test_a_fault_on_an_unknown_unit_is_found_with_it():
    dump = unit_product(A[:, :-3], B[:-3], C, block=5, fraction_bits=22)
    (cause,) = explain((A, B, C), dump).causes
    assert cause.options == ("--accumulation", "block=5,fraction_bits=22", "--quirk", "k-tail=3")


def test_a_fault_on_a_unit_outside_the_model_is_proved_by_the_enclosure():
    order = np.random.default_rng(1).permutation(K - 3)
    dump = sum((np.outer(A[:, k].astype("f4"), B[k].astype("f4")) for k in order), C)
    (cause,) = explain((A, B, C), dump).causes
    assert cause.names == ("k-tail=3", "any-order") and cause.caveats
    explanation = explain((A, B, C), dump, quirks=["k-tail=3"])
    assert not explanation.causes and "within the enclosure for 23" in str(explanation)


@pytest.mark.parametrize("count", [3, M * N])
def test_corruption_gets_no_cause(count):
    rng, dump = np.random.default_rng(count), exact().astype("f4")
    dump.view("u4").flat[rng.permutation(M * N)[:count]] ^= rng.integers(1, 1 << 22, count, "u4")
    explanation = explain((A, B, C), dump)
    assert not explanation.causes and explanation.nearest is None
    assert "outside the enclosure" in str(explanation)


def test_other_bits_of_a_nan_are_a_caveat_and_no_match():
    a = A.copy()
    a[0, :2] = np.inf, np.nan
    dump = exact(a).astype("f4")
    dump.view("u4")[0] = 0x7FFFFFFF
    explanation = explain((a, B, C), dump)
    assert not explanation and names(explanation) == [{"zeros-and-nans"}]


def test_a_dump_of_another_size_is_refused():
    with pytest.raises(tc.Error, match="12x10 FP32 elements take 480"):
        explain((A, B), bytes(100))


def test_a_chip_is_pasted_back_by_its_name():
    a, b = NORMAL((16, 600)).astype("f2"), NORMAL((600, 32)).astype("f2")  # too long to fit
    dump = tc.matmul(a, b, accumulation="a100")
    assert ("--accumulation", "a100") in [x.options for x in explain((a, b), dump).causes]


def test_a_stale_tile_is_traced():
    case = tc.golden.generate("fp16", operation="matmul", shape=(32, 64, 32))
    dump = np.tile(case.golden.to_numpy()[:16], (2, 1))
    report = str(explain(case.inputs, dump))
    assert "Results are misplaced" in report and "outside the model" not in report


@pytest.mark.parametrize("bit", range(7))
@pytest.mark.sweep(every=3)
def test_one_flipped_bit_is_no_proof(bit):
    a, b = NORMAL((1, 64)).astype("f2"), NORMAL((64, 1)).astype("f2")
    dump = tc.from_codes(tc.matmul(a, b, format="e4m3").codes ^ 1 << bit, "e4m3")
    assert not explain((a, b), dump).causes


def test_the_padding_is_looked_at():
    words = ["--op", "matmul", "--from", "fp16", "--shape", "8x64x8", "--valid", "5x40x6"]
    tilecast("generate", ".", *words)
    dump = np.fromfile("golden.bin", "f4").reshape(8, 8)
    dump[5:] = dump[:, 6:] = 7
    dump.tofile("y.bin")
    files = "input_a.bin", "input_b.bin", "y.bin"
    (cause,) = tilecast("explain", *files, *words, "--json").json["causes"]
    assert cause["options"] == ["--pad", "0x40e00000"]
    check_pasted_back(["explain", *files, *words], cause, "y.bin")
