"""One call of every kind of operation, on inputs full of subnormals, ties and specials.

The inputs are made from bits, so they are the same whatever state the host is in.
"""

import contextlib
import hashlib
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tilecast as tc
from tilecast.ops import registry

SIZE = 1024
TINY, THIRD, TENTH = 1e-40, 1 / 3, 0.1
DECIMALS = "0.1, 1e-45, 1.00000005960464477539062500001, 7.3e-40, 3.4028235e38, 1e-320, -2.7"


def patterns(name, seed=0, size=SIZE):
    """Random codes; in half of them the upper exponent bits are clear, or look like those of 1."""
    fmt = tc.get_format(name)
    raw = np.random.default_rng(seed).bytes(size * fmt.code_dtype.itemsize)
    codes = np.frombuffer(raw, fmt.code_dtype) & ((1 << fmt.bits) - 1)
    if fmt.descriptor.has_signaling_nan:
        upper_exponent = fmt.from_ordinal(fmt.ordinals[1]) & (
            fmt.from_ordinal(fmt.ordinals[1]) << 1
        )
        codes[: size // 2] &= ~fmt.code_dtype.type(upper_exponent)
        codes[size // 4 : size // 2] |= upper_exponent >> 1 & upper_exponent
    return tc.from_codes(codes, fmt)


def finite(name, seed=0, shape=(-1, 64)):
    return tc.convert(patterns(name, seed), name, saturate=True).reshape(shape)


def _matmul(fmt, scale, **options):
    a, b = (patterns("s8", seed).reshape(32, 32) for seed in (1, 2))
    return tc.ascend.quant_matmul(a, b, scale, fmt, **options)


def _float_matmul(name, accumulation):
    a, b = finite(name, 0, (-1, 4))[:128], finite(name, 1, (-1, 4))[:128:4].T
    return tc.matmul(a, b, None, accumulation)


def _instructions():
    machine = tc.pto.Machine()
    machine["T0"] = tc.pto.Tile.from_array(patterns("fp32").reshape(16, 64))
    quantized = machine.tquant("U", "T0", "s8", multiplier=THIRD, zero_point=3)
    restored = machine.tdequant("M", quantized.register, multiplier=TINY)
    narrowed = machine.tcvt("N", "T0", "bf16", layout="ND2NZ", pad="zero")
    return [outcome.tile.tobytes() for outcome in (quantized, restored, narrowed)], machine.status


def _text(name):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "x.csv"
        path.write_text(DECIMALS)
        loaded = tc.load(path, name)
        tc.save(path, finite(name))
        return loaded, tc.load(path, name)


def _generated(*types, **options):
    case = tc.golden.generate(*types, **options)
    return case.inputs, case.golden


def _verified_and_explained():
    x = patterns("fp32")
    golden, dump = (tc.convert(x, "bf16", rounding=mode) for mode in ("rne", "rtz"))
    comparison = tc.golden.verify(dump, golden, rtol=1 / 512, atol=TINY)
    return comparison.to_dict(), [cause.options for cause in tc.golden.explain(x, dump).causes]


def _checkpoint():
    with tempfile.TemporaryDirectory() as folder:
        model, small = (Path(folder) / f"{name}.safetensors" for name in ("model", "small"))
        tc.save(model, finite("fp32"), tensor="w")
        tc.checkpoint.convert(model, small, "hif8", scaling="channel")
        return small.read_bytes(), tc.checkpoint.load(small)["w"]


def _blocks(name):
    blocks = tc.block_quantize(finite("fp32"), name)
    return blocks.parts, blocks.flags, blocks.dequantize()


def _postprocess(mode, source, **word):
    return tc.pto.postprocess(
        patterns(source),
        mode,
        quant_word=tc.pto.quant_word(mode, scale=THIRD, rounding="rne", **word),
        relu=2,
        relu_word=tc.pto.relu_word(TENTH, rounding="rne"),
    )


def _recorded(operation):
    """With default options, on FP32, FP16 or, failing those, S8."""
    results = []
    for name in ("fp32", "fp16", "s8"):
        inputs = [patterns(name, seed) for seed in range(len(operation.operands))]
        options = [option.default for option in operation.options]
        parameters = [parameter.default for parameter in operation.parameters]
        if name != "s8" or not results:
            with contextlib.suppress(tc.ArgumentError, tc.ArgumentTypeError):
                results.append(operation(inputs, "s8", options, parameters))
    assert results, f"{operation.name} takes none of these types"
    return results


OPERATIONS = {
    **{f"record {name}": partial(_recorded, x) for name, x in registry.OPERATIONS.items()},
    **{
        f"convert {source} to {destination}": (
            lambda a=source, b=destination: tc.convert(patterns(a), b, element_flags=True)
        )
        for source, destination in map(
            str.split,
            (
                "fp32 bf16",
                "fp32 hif8",
                "fp64 fp32",
                "fp16 fp32",
                "bf16 fp64",
                "s64 fp32",
                "fp32 s8",
            ),
        )
    },
    "stochastic": lambda: tc.convert(patterns("fp32"), "bf16", rounding="stochastic", seed=1),
    "python numbers": lambda: tc.convert([TINY, THIRD, 5e-324, 3, np.float32(0.5)], "fp32"),
    "mixed list": lambda: tc.convert([*patterns("fp32").to_numpy()[:9], THIRD], "bf16"),
    "values": lambda: [np.asarray(finite(name), np.float64) for name in ("fp32", "bf16", "e8m0")],
    "limits": lambda: np.array([(fmt.max, fmt.smallest_positive) for fmt in tc.FORMATS[:15]]),
    "quantize": lambda: tc.quantize(patterns("fp32"), "s8", multiplier=THIRD, rounding="rtp"),
    "dequantize": lambda: tc.dequantize(patterns("u8"), multiplier=TINY, zero_point=7),
    "divide normal numbers": lambda: tc.divide(patterns("fp32")[SIZE // 4 : SIZE // 2], THIRD),
    "mxfp8": lambda: _blocks("mxfp8_e4m3"),
    "nvfp4": lambda: _blocks("nvfp4"),
    "hif4": lambda: _blocks("hif4"),
    "instructions": _instructions,
    "postprocess": lambda: [
        _postprocess("REQ8", "s32", offset=5),
        _postprocess("QF322F32_PRE", "fp32"),
    ],
    "trans_quant_param": lambda: tc.ascend.trans_quant_param([TINY, THIRD], [2.5, -0.5], 1),
    "trans_quant_param_v1": lambda: tc.ascend.trans_quant_param_v1([TINY, THIRD], [2.5, -0.5]),
    "matmul packed": lambda: _matmul("s8", tc.ascend.trans_quant_param([THIRD / 64], [3.0])),
    "matmul float": lambda: _matmul("bf16", [TINY], pertoken_scale=finite("fp32", 3, -1)[256:288]),
    **{
        f"matmul {name} {rule}": partial(_float_matmul, name, rule)
        for name, rule in (("fp32", "exact"), ("fp32", "pto"), ("bf16", "h100"))
    },
    "matmul enclosure": lambda: tc.matmul_enclosure(finite("fp16"), finite("fp16", 1).T),
    "div": lambda: tc.ascend.div(patterns("fp32"), patterns("fp32", 1), "PRECISION_0ULP_FTZ_FALSE"),
    "cast": lambda: tc.ascend.cast(patterns("fp32"), "fp32", "CAST_CEIL"),
    "quant": lambda: tc.ascend.quant(finite("fp32"), THIRD, TENTH),
    "anti_quant": lambda: tc.ascend.anti_quant(patterns("s8"), THIRD, TENTH),
    "dynamic_quant": lambda: tc.ascend.dynamic_quant(finite("bf16"), symmetric=False, device="a2"),
    "dynamic_block_quant": lambda: tc.ascend.dynamic_block_quant(finite("fp32"), min_scale=THIRD),
    "Quantize": lambda: tc.ascend.quantize(patterns("fp32"), THIRD, TENTH),
    "tcvt": lambda: tc.ascend.tcvt(patterns("fp32"), "s16"),
    "tquant": lambda: tc.ascend.tquant(patterns("fp32"), THIRD, TENTH),
    "tdequant": lambda: tc.ascend.tdequant(patterns("s16"), TINY, THIRD),
    "fixpipe": lambda: tc.ascend.fixpipe(patterns("fp32"), "fp16", 0x3E99A000, relu=True),
    "dynamic_mx_quant": lambda: tc.ascend.dynamic_mx_quant(
        finite("bf16"), dst_type="e4m3", scale_alg=1
    ),
    "generate convert": lambda: _generated("fp32", "bf16"),
    "generate quantize": lambda: _generated("fp32", "s8", multiplier=THIRD),
    "generate divide": lambda: _generated("fp32", operation="divide"),
    "generate multiply": lambda: _generated("fp16", operation="multiply"),
    "generate blocks": lambda: tc.golden.generate("fp32", "mxfp4").input,
    "verify and explain": _verified_and_explained,
    "checkpoint": _checkpoint,
    "text fp32": lambda: _text("fp32"),
    "text fp64": lambda: _text("fp64"),
}


def fingerprint(result):
    """Every bit of a result, flags included, in a few characters."""
    if isinstance(result, tc.Array):
        result = [result.codes, int(result.flags), result.element_flags]
    if isinstance(result, tc.Flags):  # Python 3.10 spells them in another order
        result = int(result)
    if isinstance(result, dict):
        result = list(result.items())
    if isinstance(result, list | tuple):
        result = [fingerprint(part) for part in result]
    content = result.tobytes() if isinstance(result, np.ndarray) else repr(result).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprints():
    return {name: fingerprint(operation()) for name, operation in OPERATIONS.items()}


def print_fingerprints():
    json.dump(fingerprints(), sys.stdout)
