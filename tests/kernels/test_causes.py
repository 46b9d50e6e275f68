"""The causes of failed kernels. Each faulty kernel is plain NumPy, and shares no code with them."""

import json
import sys

import numpy as np
import pytest

import tilecast as tc

F16, F32 = np.float16, np.float32


def normal(*shape, seed=0, dtype=F16):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def truncated(x):
    near = x.astype(F16)
    return np.where(np.abs(near) > np.abs(x), np.nextafter(near, F16(0)), near)


def rsqrt_estimate(x):
    """Arm's FRSQRTE, from its description."""
    quarters = np.floor(np.log2(x.astype(float)) / 2)
    m = x / 4**quarters
    cell = np.where(m < 2, 1 / 128, 1 / 64)
    return (np.rint(512 / np.sqrt((m // cell + 0.5) * cell)) / 512 / 2**quarters).astype(F32)


def rms_norm(x, gain):
    wide = x.astype(F32)
    mean = (wide * wide).mean(-1, keepdims=True)
    inverse = 1 / np.sqrt(mean + 1e-3)
    y = wide * inverse * gain
    return y.astype(F16)


def norm_kernel(x, gain, eps=1e-3, terms=None, rsqrt=None, hop=F32, cast=None, total=None):
    squares = x[:, :terms].astype(F32) ** 2
    sums = total(squares) if total else np.cumsum(squares, -1)[:, -1:]
    mean = sums.astype(F32) / F32(x.shape[1]) + F32(eps)
    inverse = (rsqrt(mean) if rsqrt else mean**-0.5).astype(hop)
    y = x.astype(F32) * inverse * gain
    return cast(y) if cast else y.astype(F16)


def linear(a, b, bias):
    product = a.astype(F32) @ b.astype(F32)
    y = product + bias
    return y.astype(F16)


def rope(x, cos, sin):
    first, second = np.split(x.astype(F32), 2, axis=-1)
    low = first * cos - second * sin
    high = second * cos + first * sin
    return np.concatenate([low, high], -1).astype(F16)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    total = e.sum(-1, keepdims=True)
    return e / total


def mlp(x, up, down):
    hidden = np.tanh(x.astype(F32) @ up.astype(F32) / 8)
    narrow = hidden.astype(F16)
    return narrow.astype(F32) @ down.astype(F32)


NORM = normal(64, 512), normal(512, dtype=F32)
A, B, BIAS = LINEAR = normal(32, 200), normal(200, 96), normal(96, dtype=F32)
ANGLES = 3 * normal(24, 32, dtype=F32)
ROPE = normal(24, 64), np.cos(ANGLES), np.sin(ANGLES)
SCORES = 2 * normal(16, 250, dtype=F32)
MLP = normal(16, 64), normal(64, 128), normal(128, 48)


def in_lanes(terms):
    lanes = np.zeros((len(terms), 64), F16)
    for vector in np.split(terms.astype(F16), terms.shape[1] // 64, axis=1):
        lanes += vector
    return lanes.sum(-1, F32, keepdims=True)


def overread(a, b, extra):
    """Both lie with K last, and zeros follow each in memory."""
    k = a.shape[1]
    flat = [np.append(x.ravel(), np.zeros(extra)) for x in (a, b.T)]
    rows = [np.stack([x[n : n + k + extra] for n in range(0, x.size - extra, k)]) for x in flat]
    return linear(rows[0], rows[1].T, BIAS)


def narrow_product(block):
    total = np.zeros((len(A), B.shape[1]), F16)
    for k in range(0, len(B), block):
        total = (total + A[:, k : k + block].astype(F32) @ B[k : k + block].astype(F32)).astype(F16)
    return (total + BIAS).astype(F16)


def with_tile(x, where, source):
    x = x.copy()
    x[where] = x[source]
    return x


def neighbours_paired(x, cos, sin):
    out, x = np.empty(x.shape, F16), x.astype(F32)
    out[:, 0::2] = x[:, 0::2] * cos - x[:, 1::2] * sin
    out[:, 1::2] = x[:, 1::2] * cos + x[:, 0::2] * sin
    return out


def padded_softmax(x, count):
    return softmax(np.pad(x, [(0, 0), (0, count)]))[:, : x.shape[1]]


def online_softmax_without_rescaling(x, block):
    top, total = np.full((len(x), 1), -np.inf, F32), 0
    for start in range(0, x.shape[1], block):
        top = np.maximum(top, x[:, start : start + block].max(-1, keepdims=True))
        total = total + np.exp(x[:, start : start + block] - top).sum(-1, keepdims=True)
    return np.exp(x - top) / total


def mlp_kernel(cast):
    x, up, down = (y.astype(F32) for y in MLP)
    return cast(np.tanh(x @ up / 8)).astype(F32) @ down


def in_fp16(x, cos, sin):
    first, second, cos, sin = *np.split(x, 2, axis=-1), cos.astype(F16), sin.astype(F16)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def diagnose(golden, inputs, dump, quirks=()):
    verdict = tc.golden.expect(golden, inputs, quirks).judge(dump)
    assert verdict.status == "fail", verdict
    return verdict, verdict.causes


def check(golden, inputs, dump, quirk, line):
    """The first cause is this one, the report prints its line, and every cause makes it pass."""
    verdict, causes = diagnose(golden, inputs, dump)
    assert causes, verdict
    assert causes[0].options[0].partition("@")[0] == quirk, verdict
    if line is None:
        assert causes[0].step is None
    else:
        assert causes[0].step.file == __file__
        assert line in causes[0].step.source_line, verdict
        assert f"{__file__}:{causes[0].step.line}" in str(verdict)
        assert causes[0].step.source_line in str(verdict)
    for cause in causes:
        assert tc.golden.expect(golden, inputs, cause.options).judge(dump), cause
    return verdict


def test_an_rms_norm_with_the_estimate_names_its_line():
    verdict = check(rms_norm, NORM, norm_kernel(*NORM, rsqrt=rsqrt_estimate), "estimate", "np.sqrt")
    (cause,) = json.loads(json.dumps(verdict.to_dict()))["causes"]
    assert cause["step"] == {
        "file": __file__,
        "line": rms_norm.__code__.co_firstlineno + 3,
        "operation": "sqrt",
    }


def test_a_product_of_200_terms_that_summed_208():
    quirk = "k-extra=8,ends=zeros,padding=transposed"
    verdict = check(linear, LINEAR, overread(A, B, 8), quirk, "product =")
    assert len(verdict.causes) == 1


def test_rope_that_pairs_neighbours():
    check(rope, ROPE, neighbours_paired(*ROPE), "pairs-neighbours", "np.split")


def rope_of_slices(x, cos, sin):
    first, second = x[:, :32], x[:, 32:]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def rope_by_rotation(x, cos, sin):
    rotated = np.concatenate([-x[:, 32:], x[:, :32]], -1)
    return x * np.tile(cos, 2) + rotated * np.tile(sin, 2)


def rope_in_place(x, cos, sin):
    out = np.empty_like(x)
    out[:, :32] = x[:, :32] * cos - x[:, 32:] * sin
    out[:, 32:] = x[:, 32:] * cos + x[:, :32] * sin
    return out


def rope_of_neighbours(x, cos, sin):
    even, odd = x[:, 0::2], x[:, 1::2]
    return np.stack([even * cos - odd * sin, odd * cos + even * sin], -1).reshape(x.shape)


@pytest.mark.sweep(every=2)
@pytest.mark.parametrize(
    ("golden", "kernel", "quirk", "line"),
    [
        (rope_of_slices, rope_of_neighbours, "pairs-neighbours", "first"),
        (rope_by_rotation, rope_of_neighbours, "pairs-neighbours,until=sum", "rotated ="),
        (rope_in_place, rope_of_neighbours, "pairs-neighbours", "out[:, :32]"),
        (rope_of_neighbours, rope_of_slices, "pairs-halves", "even"),
    ],
)
def test_rope_that_slices_its_input_directly(golden, kernel, quirk, line):
    inputs = tuple(x.astype(F32) for x in ROPE)
    check(golden, inputs, kernel(*inputs), quirk, line)


def test_a_wrong_divisor_is_a_constant_and_not_an_estimate():
    def scales(x):
        return np.abs(x).max(-1) / 127

    check(scales, (SCORES,), np.abs(SCORES).max(-1) / 128, "constant=128", "/ 127")


def test_a_stale_tile_inside_a_product():
    stale = with_tile(B, np.s_[48:64, 64:96], np.s_[32:48, 64:96])
    check(linear, LINEAR, linear(A, stale, BIAS), "shift=-1536,in=48:64x64:96", "product =")


def test_four_reciprocal_roots_are_enough():
    dump = np.array([0.998046875, 0.705078125, 0.576171875, 0.4990234375], F32)
    check(lambda x: 1 / np.sqrt(x), (np.arange(1, 5, dtype=F32),), dump, "estimate", "np.sqrt")


FAULTS = {
    "rtz": (rms_norm, NORM, lambda: norm_kernel(*NORM, cast=truncated), "return"),
    "without-second": (rms_norm, NORM, lambda: norm_kernel(*NORM, eps=0), "1e-3"),
    "constant=0.0025": (rms_norm, NORM, lambda: norm_kernel(*NORM, eps=2.5e-3), "1e-3"),
    "k-tail=37": (rms_norm, NORM, lambda: norm_kernel(*NORM, terms=475), "mean ="),
    "via-fp16": (rms_norm, NORM, lambda: norm_kernel(*NORM, hop=F16), "inverse ="),
    "lanes-in-fp16=64,parts=rounded": (
        rms_norm, NORM, lambda: norm_kernel(*NORM, total=in_lanes), "mean ="),
    "shift=5": (rms_norm, NORM, lambda: norm_kernel(NORM[0], np.roll(NORM[1], -5)), "gain"),
    "k-tail=23": (linear, LINEAR, lambda: linear(A[:, :177], B[:177], BIAS), "product ="),
    "summed-in-fp16=32": (linear, LINEAR, lambda: narrow_product(32), "product ="),
    "by-columns": (linear, LINEAR, lambda: linear(A, B.reshape(96, 200).T, BIAS), "product ="),
    "stride=203": (
        linear, LINEAR, lambda: linear(np.resize(A, (32, 203))[:, :200], B, BIAS), "product ="),
    "all-in-fp16": (rope, ROPE, lambda: in_fp16(*ROPE), None),
    "k-extra=6,of=inputs,padding=zeros": (
        softmax, (SCORES,), lambda: padded_softmax(SCORES, 6), "total ="),
    "not-rescaled=64": (
        softmax, (SCORES,), lambda: online_softmax_without_rescaling(SCORES, 64), "total ="),
    "no-cast": (mlp, MLP, lambda: mlp_kernel(np.asarray), "narrow ="),
    "flush": (
        lambda x: (x / 4096).astype(F16), (SCORES,),
        lambda: np.where(np.abs(y := (SCORES / 4096).astype(F16)) < 2**-14, 0 * y, y), "4096"),
}  # fmt: skip


@pytest.mark.sweep(every=9)
@pytest.mark.parametrize("quirk", FAULTS)
def test_a_fault_gets_its_cause_and_its_line(quirk):
    golden, inputs, kernel, line = FAULTS[quirk]
    check(golden, inputs, kernel(), quirk, line)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
def test_lengths_shifts_tiles_and_factors_are_found_from_the_data(seed):
    random = np.random.default_rng(seed)
    count, row, column = (int(random.integers(1, n)) for n in (150, 16, 120))
    check(linear, LINEAR, linear(A[:, :-count], B[:-count], BIAS), f"k-tail={count}", "product =")
    check(linear, LINEAR, linear(np.roll(A, -count), B, BIAS), f"shift={count}", "product =")
    rows = slice(row, row + 11)
    stale = with_tile(A, np.s_[rows, column : column + 27], np.s_[rows, column + 40 : column + 67])
    quirk = f"shift=40,in={row}:{row + 11}x{column}:{column + 27}"
    check(linear, LINEAR, linear(stale, B, BIAS), quirk, "product =")
    factor = round(random.uniform(1.002, 3), 3)
    _, causes = diagnose(linear, LINEAR, linear(A, B, BIAS * F32(factor)))
    assert [x.options[0].partition("@")[0] for x in causes] == [f"factor={factor}"]


@pytest.mark.sweep
def test_two_faults_are_both_named_and_a_known_one_is_kept():
    dump = truncated(A[:, :192].astype(F32) @ B[:192].astype(F32) + BIAS)
    verdict, (cause,) = diagnose(linear, LINEAR, dump)
    assert cause.names == ("k-tail", "rtz")
    assert all(x.source_line in str(verdict) for x in cause.steps)
    _, (cause,) = diagnose(linear, LINEAR, dump, ["rtz"])
    assert (cause.names, cause.options[0]) == (("k-tail",), "rtz")
    assert tc.golden.expect(linear, LINEAR, cause.options).judge(dump)


def scaled_twice(x):
    y = x * 0.3
    return y * 1.7


def test_causes_that_the_data_cannot_tell_apart_are_all_listed():
    verdict, causes = diagnose(scaled_twice, (SCORES,), SCORES * F32(0.3) * F32(1.75))
    assert {x.step.source_line for x in causes} == {"y = x * 0.3", "return y * 1.7"}
    assert "the constant is 1.75, not 1.7" in str(verdict)
    assert "cannot tell 2 causes apart" in str(verdict)


@pytest.mark.sweep
def test_a_dumped_intermediate_tells_them_apart():
    def golden(x):
        y = x * 0.3
        return y, y * 1.7

    y = SCORES * F32(0.3)
    _, causes = diagnose(golden, (SCORES,), (y, y * F32(1.75)))
    assert {x.step.source_line for x in causes} == {"return y, y * 1.7"}


@pytest.mark.parametrize("where", [np.s_[8:24, 32:64], np.s_[:]])
def test_an_output_that_was_never_written_names_no_step(where):
    dump = linear(*LINEAR)
    dump[where] = 0
    _, (cause,) = diagnose(linear, LINEAR, dump)
    assert (cause.names, cause.step, cause.options) == (("fill",), None, ())


@pytest.mark.sweep(every=5)
@pytest.mark.parametrize("count", [1, 2, 7, 100, 3000])
def test_random_corruption_gets_no_cause(count):
    random = np.random.default_rng(count)
    for at in (random.choice(3072, count, replace=False), 50 + np.arange(count)):
        dump = linear(*LINEAR)
        dump.flat[at] = random.normal(0, 14, count)
        verdict, causes = diagnose(linear, LINEAR, dump)
        assert not causes, verdict
        assert "No known cause" in str(verdict)


@pytest.mark.sweep
def test_an_unknown_factor_for_each_row_is_described_and_a_dump_is_suggested():
    noise = 1 + normal(64, 1, dtype=F32) / 500
    verdict, causes = diagnose(rms_norm, NORM, norm_kernel(*NORM, rsqrt=lambda x: noise * x**-0.5))
    assert not causes
    assert "own factor" in str(verdict)
    assert "also return and dump" in str(verdict)
    assert "inverse = 1 / np.sqrt" in str(verdict)


def test_what_the_failing_elements_share_is_said():
    def golden(x):
        scaled = x * 3
        return np.tanh(scaled / 9)

    dump = golden(SCORES) + np.where(SCORES > 2, normal(16, 250, seed=1, dtype=F32) / 99, 0)
    verdict, causes = diagnose(golden, (SCORES,), dump.astype(F32))
    assert not causes
    assert "The failing elements are those where the input x lies from 2.0" in str(verdict)


def test_a_verdict_that_is_not_a_failure_has_no_causes():
    verdict = tc.golden.expect(linear, LINEAR).judge(linear(*LINEAR))
    assert verdict.causes == ()
    assert "cause" not in str(verdict)


def test_the_search_shows_progress_and_can_be_interrupted(monkeypatch):
    from rich.progress import Progress

    amounts = []

    def advance(self, task, amount):
        amounts.append(amount)
        if len(amounts) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True, raising=False)
    monkeypatch.setattr(Progress, "advance", advance)
    verdict = tc.golden.expect(linear, LINEAR).judge(linear(A, B, 0 * BIAS))
    report = str(verdict)
    with pytest.raises(KeyboardInterrupt):
        _ = verdict.causes
    assert str(verdict) == report
    assert verdict.causes[0].names == ("without-second",)
    assert min(amounts) >= 0 < sum(amounts[5:])


def test_a_quirk_may_name_an_operation_or_no_site_and_then_the_golden_fails():
    dump = norm_kernel(*NORM, rsqrt=rsqrt_estimate, cast=truncated)
    for quirks in (["estimate@sqrt", "rtz"], ["RTZ@cast", " estimate@sqrt"]):
        expected = tc.golden.expect(rms_norm, NORM, quirks)
        assert expected.judge(dump)
        assert expected.judge(rms_norm(*NORM)).status == "fail"
    assert tc.golden.expect(rms_norm, NORM, "rtz").judge(norm_kernel(*NORM, cast=truncated))


def test_a_quirk_changes_what_a_golden_only_copies():
    expected = tc.golden.expect(lambda x: np.concatenate([x, x]), (A,), ["reversed@x"])
    assert expected.judge(np.concatenate([A, A])[:, ::-1])
    assert not expected.judge(np.concatenate([A, A]))


@pytest.mark.sweep
def test_a_kernel_in_fp16_is_named_although_its_exp_is_an_ulp_off():
    x = SCORES.astype(F16)
    exact = np.exp((x - x.max(-1, keepdims=True)).astype(F32))
    e = (exact * (1 + np.random.default_rng(0).uniform(-1, 1, x.shape) * 2**-11)).astype(F16)
    dump = (e / e.sum(-1, F32, keepdims=True).astype(F16)).astype(F32)
    check(softmax, (SCORES,), dump, "all-in-fp16", None)


@pytest.mark.sweep
def test_a_fault_in_one_turn_of_a_loop_is_found():
    def golden(a, b):
        out = np.zeros((32, 96), F32)
        for row in range(0, 32, 2):
            part = a[row : row + 2].astype(F32) @ b.astype(F32)
            out[row : row + 2] = part
        return out

    dump = golden(A, B)
    dump[10:12] = A[10:12, :192].astype(F32) @ B[:192].astype(F32)
    verdict = check(golden, (A, B), dump, "k-tail=8", "part =")
    assert verdict.causes[0].options[0].endswith(":matmul#6")


@pytest.mark.parametrize(
    ("quirk", "words"),
    [
        ("estimat", "there is no quirk 'estimat'; there are estimate"),
        ("estimate", "it applies at no step"),
        ("k-tail=8@999", "it applies at @"),
        ("k-tail", "takes an amount"),
        ("rtz=3", "takes no amount"),
        ("k-tail=0", "a whole number from 1"),
        ("k-tail=1.5", "a whole number"),
        ("k-tail=200", "has only 200 terms"),
        ("factor=nan@matmul", "takes a number"),
        ("shift=1,ends=maybe@a", "has no option ends=maybe; it has ends=wrap"),
        ("zeros,in=5@a", "a range for each axis"),
        ("zeros,in=0:99x0:4@a", "does not apply there"),
        ("k-tail=8@matmul/1", "does not apply there"),
    ],
)
def test_a_bad_quirk_is_refused_by_name(quirk, words):
    with pytest.raises(tc.ArgumentError, match=words):
        tc.golden.expect(linear, LINEAR, [quirk])
