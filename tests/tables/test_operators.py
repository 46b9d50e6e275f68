"""The types and modes that the vendor's pages give each operator, with a value for each."""

import itertools

import numpy as np

import tilecast as tc
from tilecast import ascend, pto

BLOCK = np.float32([[7, 2.5, -2.5, -0.2, *[0] * 28]])


def results(function, *choices):
    """By each combination of the choices that is not refused."""
    found = {}
    for arguments in itertools.product(*choices):
        try:
            found[arguments] = function(*arguments)
        except (tc.ArgumentError, tc.ArgumentTypeError):
            continue
    return found


def test_pto_mx_types_and_algorithms():
    def scale(fmt, source, algorithm):
        return pto.mx_quantize(tc.convert(x, source), fmt, algorithm=algorithm).scales.item()

    x = np.float32([[7.5, *[0] * 31]])  # clipped by OCP's scale, and so NV takes the next
    formats = [fmt.name for fmt in tc.BLOCK_FORMATS]
    assert results(scale, formats, ("fp32", "bf16", "fp16"), ("ocp", "nv")) == {
        (fmt, source, algorithm): ocp * factor
        for fmt, sources, ocp in (
            ("mxfp8_e4m3", "fp32 bf16 fp16", 2**-6),
            ("mxfp4", "bf16 fp16", 1),
        )
        for source in sources.split()
        for algorithm, factor in (("ocp", 1), ("nv", 2))
    }
    x = np.float32([[6, *[0] * 31]])  # which neither clips
    assert scale("mxfp4", "fp16", "nv") == scale("mxfp4", "fp16", "ocp") == 1
    x = tc.from_codes([[0x43E00001, *[0] * 31]], "fp32")  # just above 448, but 1 / 448 is inexact
    ratio = np.float32(x[0, 0].item()) * np.float32(1 / 448)
    assert scale("mxfp8", "fp32", "nv") == (2 if ratio > 1 else 1)
    x = tc.from_codes([[0x04600001, *[0] * 31]], "fp32")  # whose subnormal product rounds to 2^-127
    assert scale("mxfp8", "fp32", "nv") == 2.0**-127


def test_dynamic_mx_types_algorithms_and_modes():
    def scale(number, algorithm):
        y, scales = ascend.dynamic_mx_quant(BLOCK, dst_type=number, scale_alg=algorithm)
        return y.format.name, scales[0, 0, 0].item()

    assert results(scale, range(33, 44), range(3)) == {
        (35, 0): ("E5M2", 2**-13),
        (35, 1): ("E5M2", 2**-13),
        (36, 0): ("E4M3", 2**-6),
        (36, 1): ("E4M3", 2**-6),
        (40, 0): ("E2M1X2", 1),
        (40, 2): ("E2M1X2", 2),
        (41, 0): ("E1M2X2", 4),
    }
    modes = {"rint": [2, -2, 0], "round": [3, -3, 0], "floor": [2, -3, -0.5]}
    for mode, expected in modes.items():
        assert ascend.dynamic_mx_quant(BLOCK, round_mode=mode).y[0, 1:4].tolist() == expected


def test_the_quantized_types_of_each_device():
    def run(device, fmt):
        return ascend.quant([1.5], 2, format=fmt, device=device).item()

    offered = {"a2": "S8 S4X2", "950": "S8 S4X2 E4M3 E5M2 HiF8"}
    assert results(run, offered, [fmt.name for fmt in tc.FORMATS]) == {
        (device, fmt): 3 for device, formats in offered.items() for fmt in formats.split()
    }


def test_matmul_combinations():
    """The tables of aclnnQuantMatmulV4: result, scale, bias and per-token scale."""

    def run(device, fmt, scale, bias, per_token):
        is_word = scale in ("U64", "S64")
        return ascend.quant_matmul(
            [[3]],
            [[4]],
            tc.convert([0x40003F000000 if is_word else 0.5], scale),
            fmt,
            bias=tc.convert([2], bias),
            pertoken_scale=[2] if per_token else None,
            device=device,
        ).item()

    expected = {}
    for devices, fmt, scales, biases, tokens in (
        ("a2 950", "S8", "U64 S64", "S32", [0]),
        ("a2 950", "FP16", "U64 S64", "S32", [0]),
        ("950", "BF16", "U64 S64", "S32", [0]),
        ("a2 950", "S32", "FP32 BF16", "S32", [0]),
        ("a2 950", "BF16", "FP32 BF16", "S32 BF16 FP32", [0, 1]),
        ("a2 950", "FP16", "FP32", "S32 FP16 FP32", [1]),
    ):
        for key in itertools.product(
            devices.split(), [fmt], scales.split(), biases.split(), tokens
        ):
            factor = 1 if key[4] or fmt == "S32" else 0.5
            expected[key] = (12 + 2) * factor if key[3] == "S32" else 12 * factor + 2
    formats, biases = ("S8", "FP16", "BF16", "S32"), ("S32", "FP16", "BF16", "FP32")
    scales = ("U64", "S64", "FP32", "BF16")
    assert results(run, ("a2", "950"), formats, scales, biases, (0, 1)) == expected


def test_the_quantized_types_of_quantize():
    def run(fmt):
        return ascend.quantize([4], 2, 1, format=fmt).item()

    expected = {(fmt,): 3 for fmt in ("S8", "U8", "S32", "E4M3", "E5M2", "HiF8")}
    assert results(run, [fmt.name for fmt in tc.FORMATS]) == expected


def test_fixpipe_types():
    """The library's two tables from a pair of types to a mode. The word halves, and so shifts."""

    def run(device, source, fmt, word):
        return ascend.fixpipe(tc.convert([6], source), fmt, word, device=device).item()

    half, expected = 0x40003F000000, {}
    for devices, source, formats, word in (
        ("a2 950", "FP32", "FP32 FP16 BF16", None),
        ("a2 950", "S32", "S32", None),
        ("a2 950", "FP32", "S8 U8", half),
        ("a2 950", "S32", "S8 U8 FP16", half),
        ("a2", "S32", "S16", half),
        ("950", "FP32", "FP32 FP16 BF16 E4M3 HiF8", half),
        ("950", "S32", "BF16", half),
    ):
        keys = itertools.product(devices.split(), [source], formats.split(), [word])
        expected |= dict.fromkeys(keys, 3 if word else 6)
    names = [fmt.name for fmt in tc.FORMATS]
    assert results(run, ("a2", "950"), names, names, (None, half)) == expected


def test_dynamic_block_quant_types_and_blocks():
    def offered(name, choices, device, **fixed):
        def run(choice):
            given = {"source": "fp16", "format": "s8", "axes": 2, "rows": 1, "columns": 128}
            given |= {**fixed, name: choice}
            x = tc.convert(np.ones((1,) * given.pop("axes")), given.pop("source"))
            block = given.pop("rows"), given.pop("columns")
            return ascend.dynamic_block_quant(x, block=block, device=device, **given).y.item()

        return {choice: y for (choice,), y in results(run, choices).items()}

    names, sides = [fmt.name for fmt in tc.FORMATS], [1, 2, 32, *range(64, 577, 64), 65, 129]
    assert offered("format", names, "a2") == {"S8": 127}
    assert offered("format", names, "950") == {"S8": 127, "E4M3": 448, "E5M2": 57344, "HiF8": 32768}
    for name, choices, on_a2, on_950 in (
        ("source", names, {"FP16", "BF16"}, {"FP32", "FP16", "BF16"}),
        ("axes", range(1, 5), {2}, {2, 3}),
        ("rows", sides, {1}, {1, 64, 128, 256, 512}),
        ("columns", sides, {128}, {64, 128, 192, 256}),
    ):
        assert offered(name, choices, "a2") == dict.fromkeys(on_a2, 127)
        assert offered(name, choices, "950") == dict.fromkeys(on_950, 127)
    tops = offered("dst_type_max", [0, 15, 16, 56, 57, 224, 225, 32768], "950", format="hif8")
    assert tops == {0: 32768, 15: 15, 56: 56, 224: 224, 32768: 32768}


def test_tdiv_types():
    def run(device, fmt):
        return ascend.tdiv(tc.convert(6, fmt), tc.convert(2, fmt), device=device).item()

    offered = {"a2": "FP32 FP16", "950": "FP32 FP16 S64 U64 S32 U32 S16 U16"}
    assert results(run, offered, [fmt.name for fmt in tc.FORMATS]) == {
        (device, fmt): 3 for device, formats in offered.items() for fmt in formats.split()
    }
