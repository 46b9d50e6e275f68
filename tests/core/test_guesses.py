"""A wrong guess leads to the right one."""

import inspect
import pickle

import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc

X = np.float32([[1, 2], [3, 4]])
A = tc.convert(X, "bf16")
BLOCKS = tc.block_quantize(X, "mxfp8")


@pytest.mark.parametrize(
    ("owner", "guess", "advice"),
    [
        (A, "dtype", "Array.format"),
        (A, "numpy", "Array.to_numpy"),
        (A, "exp", "tilecast.exp"),
        (A, "mean", "array.astype('fp32').sum(axis) / n"),
        (A.format, "mantissa_bits", "fraction_bits"),
        (A.format, "tiny", "smallest_normal"),
        (tc.get_format("hif8"), "exponent_bits", "max_exponent"),
        (A.flags, "overflow", "Flags.OF in array.flags"),
        (tc.Flags, "INEXACT", "NX (inexact)"),
        (tc.Rounding, "NEAREST_EVEN", "RNE (nearest, ties to even)"),
        (BLOCKS, "data", "BlockArray.elements"),
        (BLOCKS, "dequantise", "dequantize"),
        (BLOCKS, "zzz", "scales"),
        (tc, "verify", "tilecast.golden.verify"),
        (tc, "fromfile", "tilecast.load"),
        (tc, "bfloat16", "tilecast.convert(x, 'bfloat16')"),
        (tc, "concatenate", "np.concatenate"),
        (tc.golden, "compare", "tilecast.golden.verify"),
        (tc.ascend, "Cast", "tilecast.ascend.cast"),
        (tc.ascend, "Muls", "tilecast.ascend.multiply"),
        (tc.golden.verify(X, X.copy()), "ok", "Comparison.passed"),
        (BLOCKS, "tofile", "tilecast.save_blocks"),
        (tc, "to_bf16", "convert"),
        (tc.testing, "assert_allclose", "tilecast.testing.assert_matches"),
        (tc, "array", "tilecast.asarray(values, format=None)"),
        (tc, "from_bits", "tilecast.from_codes(codes, format)"),
        (tc, "mul", "tilecast.multiply("),
        (tc, "div", "tilecast.divide("),
        (tc.ascend, "TADDS", "tilecast.ascend.add("),
        (tc.ascend, "Axpy", "tilecast.ascend.multiply_add("),
        (tc.ascend, "ReduceSum", "tilecast.ascend.row_sum("),
        (BLOCKS, "packed_data", "elements"),
        (tc.checkpoint, "quantize", "convert"),
        (tc.golden.expect(lambda x: x * 2, (X,)), "check", "Expected.judge("),
        (A, "to_float32", "Array.astype"),
        (tc, "decode", "tilecast.from_codes"),
        (tc.golden.expect(lambda x: x * 2, (X,)).judge(X * 2), "ok", "Verdict.status"),
        (tc.golden.expect(lambda x: x * 2, (X,)).judge(X * 2), "passed", "Verdict.status"),
        (tc.golden.locate(X, X.copy()), "passed", "Whereabouts.matches"),
        (tc.golden.verify(X, X.copy()), "matches", "Comparison.passed"),
        (tc, "softmax", "tilecast.golden.expect"),
        (tc.golden.locate(X, X.copy()), "indices", "It has "),
        (tc, "quantize_mx", "mx_quantize("),
        (A, "itemsize", "format.bits"),
        (BLOCKS, "numpy", "dequantize"),
    ],
)
def test_attributes(owner, guess, advice):
    assert not hasattr(owner, guess)
    with pytest.raises(AttributeError) as caught:
        getattr(owner, guess)
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: tc.quantize(X, "s8", scale=0.5), "multiplier=? It multiplies"),
        (lambda: tc.load("x.bin", dtype="fp16"), "format="),
        (lambda: tc.quantize(X, "s8", per_channel=True), "a multiplier for each channel"),
        (lambda: tc.quantize(X, "s8", axis=0), "a multiplier for each channel"),
        (lambda: tc.ascend.fixpipe(X, "s8", deq_scale=2), "words=? tilecast.ascend.trans_quant"),
        (lambda: A.max(dim=0), "axis="),
        (lambda: A.sum(keepdim=True), "keepdims="),
        (lambda: A.astype("s8", round_mode="rna"), "rounding="),
        (lambda: tc.ascend.exp(X, chip="a2"), "device="),
        (lambda: tc.golden.verify(X, X, tol=1), "max_ulp="),
        (lambda: tc.testing.assert_matches(X, X, dtype="fp32"), "format="),
        (lambda: tc.golden.generate("fp32", "s8", round_mode="rna"), "rounding="),
        (lambda: tc.convert(X, "s8", "CAST_RINT"), "convert(x, format, *, rounding=None"),
        (lambda: tc.quantize(X, 0.05, 0, "s8"), "quantize(x, format, *, multiplier="),
        (lambda: tc.block_quantize(X, "mxfp8", 1, 2, 3), "block_quantize(x, format, *, axis"),
        (lambda: tc.matmul(X, X, transpose_b=True), "b.T"),
        (lambda: tc.golden.verify(X, X, "fp32"), "Did you mean format=?"),
        (lambda: tc.asarray(A.codes, "bf16"), "from_codes"),
        (lambda: tc.save("x.bin", X, dtype="fp16"), "a step of its own, with convert"),
        (lambda: tc.save("x.bin", X, "fp16"), "a step of its own, with convert"),
        (lambda: tc.convert(A.codes, "fp32", src="bf16"), "from_codes"),
        (lambda: tc.sqrt(A, precision="high"), "tilecast.ascend.sqrt(high_precision=)"),
        (lambda: tc.sum(A, 1, True), "keepdims=False"),
        (lambda: A.sum(1, True), "keepdims=False"),
        (lambda: tc.add(A, A, "rtz"), "add(a, b, *, rounding="),
        (lambda: tc.add(A, A, ftz=True), "Did you mean flush_subnormals=?"),
        (lambda: tc.matmul(A, A, acc_dtype="fp32"), "accumulator="),
        (lambda: tc.matmul(A), "matmul(a, b, c=None"),
        (lambda: tc.quantize(X, "mxfp4"), "block_quantize or 'tilecast convert --to mxfp4'"),
        (lambda: tc.pto.Tile(16, 16, dtype="fp16"), "Tile(format, shape, *"),
        (lambda: tc.convert(X, "e4m3", stochastic=True), "rounding="),
        (lambda: A.astype("fp16", "rtz"), "rounding=None"),
        (lambda: tc.golden.generate("fp32", "hif8", n=9), "Did you mean shape=?"),
        (lambda: tc.save(A, "x.bin"), "save(path, array)"),
        (lambda: tc.convert("x.bin", "fp16"), "tilecast.load"),
        (lambda: tc.Array(X, "bf16"), "tilecast.convert(values, format)"),
    ],
)
def test_arguments(call, advice):
    with pytest.raises(tc.Error) as caught:
        call()
    assert advice in str(caught.value)


def test_a_flag_as_an_attribute_says_whether_it_is_set():
    flags = tc.convert(0.3, "bf16").flags
    assert flags.NX is tc.Flags.NX and not flags.OF and not A.flags.NX


def test_an_array_lists_only_what_it_has_and_has_no_hook_that_slows_it():
    assert not hasattr(tc.Array, "__getattr__")
    for owner in (A, tc.Array):
        assert {"codes", "sum"} <= set(dir(owner)) and not {"dtype", "numpy"} & set(dir(owner))


@pytest.mark.parametrize("module", [tc, tc.ascend, tc.pto])
def test_no_public_function_swallows_an_unknown_keyword(module):
    for function in filter(inspect.isfunction, (getattr(module, x) for x in dir(module))):
        assert pickle.loads(pickle.dumps(function)) is function
        parameters = inspect.signature(function).parameters.values()
        required = [x for x in parameters if x.default is x.empty]
        required = [x for x in required if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)]
        has_options = len(required) < len(parameters)
        blocks = tc.block_quantize(X, "mxfp8")  # save_blocks looks at its operand first
        with pytest.raises(tc.ArgumentTypeError if has_options else TypeError, match="'zzz'"):
            function(**{x.name: blocks for x in required}, zzz=1)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("compare a.bin b.bin", "Did you mean verify?"),
        ("info e4m3", "formats"),
        ("zzz", "dump, explain"),
        ("generate case --op softmax", "verify --reference"),
        ("show fp16 1 --max-ulp 1", "--max-ulp belongs to the command verify"),
        ("verify a.bin b.bin --dtype fp16", "Did you mean --format?"),
        ("convert a.bin b.bin --dtype=fp16", "--from or --to"),
        ("quantize a.bin b.bin --scale 0.5", "--multiplier? It multiplies"),
        ("convert a.bin -o b.bin --to fp16", "the argument OUTPUT"),
        ("convert 0.3 --to fp16", "tilecast show TYPE 0.3"),
        ("show 0x3c00 fp16", "tilecast show fp16 0x3c00"),
        ("show bf16 3f80", "A code starts with 0x"),
        ("report m.safetensors --format hif8", "Did you mean --formats?"),
        ("convert a.bin b.bin --nz", "--layout"),
        ("generate case --op matmul --m 16", "An example is 'tilecast generate case/ --op matmul"),
        ("plot a.npy b.npy", "verify"),
        ("verify --actual a.npy", "the argument OUTPUT"),
        ("version", "Did you mean --version?"),
        ("hexdump a.bin", "Did you mean dump?"),
        ("show hif8", "'tilecast formats hif8'"),
        ("show", "An example is 'tilecast show"),
    ],
)
def test_commands_and_options(line, advice):
    status, out, err = tilecast(*line.split())
    assert (status, out) == (2, "") and advice in err


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("verify a.bin b.bin", "--format"),
        ("dump a.bin", "--format"),
        ("convert a.bin c.bin --to fp16", "--from"),
        ("div a.bin 2 c.bin", "--from"),
    ],
)
def test_a_missing_type_is_asked_for_by_the_commands_own_option(
    line, option, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("a.bin", "b.bin"):
        X.tofile(name)
    assert f"({option})" in tilecast(*line.split()).err
    assert tilecast(*line.split(), option, "fp32").status == 0


def test_a_wrong_option_for_a_checkpoint(tmp_path):
    tc.save(tmp_path / "m.safetensors", X, tensor="w")
    with pytest.raises(tc.ArgumentTypeError, match="Did you mean block_size"):
        tc.checkpoint.convert(
            tmp_path / "m.safetensors", tmp_path / "q.safetensors", "s8", group_size=2
        )


def test_formats_lists_the_types_that_are_named():
    rows = tilecast("formats", "float8_e4m3fn", "hif8").out.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["E4M3", "HiF8"]
    assert [each["max"] for each in tilecast("formats", "half", "--json").json] == [65504]
    assert tilecast("formats", "zzz").status == 2


def test_show_points_to_dump_for_a_file(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert "tilecast dump" in tilecast("show", str(tmp_path / "x.npy")).err


def test_a_dump_of_another_width_than_its_golden_is_asked_for_its_type(tmp_path):
    A.tofile(tmp_path / "output.bin")
    with pytest.raises(tc.FileError, match="if its elements have 16 bits, give their type"):
        tc.golden.verify(tmp_path / "output.bin", X)
