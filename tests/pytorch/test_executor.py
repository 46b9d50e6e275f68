"""The torch executor gives the exact model's codes, with operations that accelerators have."""

import itertools
import random

import numpy as np
import pytest
from support.blocks import blocks_of, edge_blocks
from support.edges import edge_codes

import tilecast as tc
from tilecast.exact.conversion import convert_value, draw, round_stochastically
from tilecast.exact.scaled import quantize_group, value_of
from tilecast.exact.values import decode
from tilecast.kernels.blocks.common import dequantize_kernel
from tilecast.kernels.blocks.quantize import block_kernel
from tilecast.kernels.convert import conversion_kernel
from tilecast.plans.blocks import SCALE_RULES, resolve_block_conversion
from tilecast.plans.conversion import resolve_conversion
from tilecast.plans.scaling import resolve_scaled_conversion

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from tilecast.engine.torch_executor import run_on_tensors  # noqa: E402

SOURCES = ("fp32", "bf16", "fp16", "fp64")
RULES = [(fmt, rule) for fmt in tc.BLOCK_FORMATS for rule in SCALE_RULES[fmt.family]]
TOOLS = ("torchao", "compressed-tensors", "msmodelslim")


def words(codes):
    return torch.from_numpy(codes.view(f"i{codes.itemsize}").copy())


def codes_of(tensor):
    return tensor.numpy().view(f"u{tensor.element_size()}")


def round_trip(x, format, **options):
    y = tc.torch.fake_quantize(x.to_torch(), format, executor="torch", **options)
    return tc.asarray(y).codes


@pytest.mark.parametrize("source", tc.FORMATS, ids=str)
def test_every_pair_with_seeded_options(source):
    rng = random.Random(source.name)
    for destination in tc.FORMATS:
        codes = edge_codes(source, destination)
        options = rng.choice(list(tc.Rounding)), rng.random() < 0.5
        plan = resolve_conversion(
            source, destination, *options, rng.choice(["pto", "ocp", "ascend"])
        )
        (result,) = run_on_tensors(conversion_kernel(plan), words(codes))
        expected = [convert_value(decode(code, source), plan, code).code for code in codes.tolist()]
        assert codes_of(result).tolist() == expected, plan


@pytest.mark.parametrize(
    ("source", "format", "options"),
    [
        ("fp32", "hif8", {"rounding": "hybrid", "profile": "ascend"}),
        ("fp16", "hif8", {"rounding": "hybrid", "profile": "ascend", "saturate": False}),
        ("bf16", "hif8", {"rounding": "stochastic", "seed": 2**64 - 1}),
        ("fp64", "e2m1", {"rounding": "stochastic", "seed": 2**63}),
        ("fp16", "int4", {"rounding": "stochastic", "seed": 0}),
        ("fp32", tc.define_format("E3M4", exponent_bits=3, fraction_bits=4), {"rounding": "rto"}),
    ],
    ids=str,
)
def test_special_modes_and_a_format_of_ones_own(source, format, options):
    x = tc.from_codes(edge_codes(source, format), source)
    rules = options.get("saturate", True), options.get("profile", "ocp")
    plan, expected = resolve_conversion(source, format, options["rounding"], *rules), []
    for index, code in enumerate(x.codes.tolist()):
        value = decode(code, x.format)
        if "seed" in options:
            narrow = round_stochastically(value, plan, draw(options["seed"], index))
        else:
            narrow = convert_value(value, plan, code)
        expected += [
            tc.exact.convert(narrow.code, format, source, saturate=rules[0], profile="ocp")
        ]
    assert round_trip(x, format, **options).tolist() == [result.code for result in expected]


def check_blocks(x, fmt, axis=-1, block_size=None, tensor_scale=None, **options):
    got = round_trip(x, fmt, axis=axis, block_size=block_size, tensor_scale=tensor_scale, **options)
    shared = {}
    if fmt.name == "nvfp4":
        values = np.abs(tc.convert(x, "fp32").to_numpy())
        usual = max(values[np.isfinite(values)].max() / np.float32(448 * 6), 2.0**-120)
        shared["tensor_scale_code"] = np.float32(tensor_scale or usual).view(np.uint32).item()
    arrays = x.codes, np.arange(x.size).reshape(x.shape), got
    each = (blocks_of(array, axis % x.ndim, block_size or fmt.block_size) for array in arrays)
    for codes, places, values in zip(*each, strict=True):
        exact = tc.exact.block_quantize(codes, x.format, fmt, indices=places, **options, **shared)
        for lane, (element, value) in enumerate(zip(exact.elements, values, strict=True)):
            doublings = (exact.micro8 >> lane // 8 & 1) + (exact.micro4 >> lane // 4 & 1)
            parts = element.code, exact.scale, fmt, x.format
            expected = tc.exact.block_dequantize(
                *parts, doublings=doublings, saturate=True, **shared
            )
            assert value == expected.code, f"{fmt} {options} of {x.format} {list(map(hex, codes))}"


@pytest.mark.parametrize(("fmt", "rule"), RULES, ids=str)
def test_every_block_format_and_scale_rule(fmt, rule):
    number = RULES.index((fmt, rule))
    source, size = SOURCES[number % 4], 12 if fmt.name == "hif4" else 4
    x = tc.from_codes(edge_blocks(source, size, 30), source)
    rounding = [*tc.Rounding, None][number // 4 % 8]
    check_blocks(x, fmt, block_size=None if size > 4 else 4, scale_rule=rule, rounding=rounding)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("fmt", [tc.BLOCK_FORMATS[n] for n in (4, 7, 8)], ids=str)
def test_short_blocks_along_any_axis_with_stochastic_rounding(fmt, source):
    axis = SOURCES.index(source) % 3
    values = np.random.default_rng(axis).standard_t(3, (70, 2, 2))
    x = tc.convert(np.ascontiguousarray(np.moveaxis(values, 0, axis)), source)
    scale = 0.37 if (fmt.name, source) == ("nvfp4", "bf16") else None
    check_blocks(x, fmt, axis, tensor_scale=scale, rounding="stochastic", seed=2**63 + axis)


@pytest.mark.parametrize("largest", [0, 1e-44, 1e-34])
def test_the_least_tensor_scale(largest):
    check_blocks(tc.convert([largest, -largest / 3, np.inf], "fp32"), tc.BLOCK_FORMATS[7], 0, 2)


def test_kernels_with_groups_of_their_own():
    x = tc.from_codes(edge_blocks("bf16", 64, 10), "bf16")
    request = resolve_block_conversion(x.format, "hif4")
    parts = run_on_tensors(block_kernel(request, True), words(x.codes))
    kernel = dequantize_kernel(request.format, resolve_conversion("fp64", "fp32"), (64, 8, 4))
    (values,) = run_on_tensors(kernel, *parts)
    assert np.array_equal(codes_of(values), tc.block_quantize(x, "hif4").dequantize().codes)


@pytest.mark.parametrize(
    ("source", "fmt", "options"),
    [
        ("fp32", "e4m3", {}),
        ("bf16", "hif8", {"rounding": "hybrid", "profile": "ascend"}),
        ("fp16", "e2m1", {"rounding": "stochastic", "scale_to": 5.1, "scale_format": "bf16"}),
        ("fp64", "int16", {"rounding": "rtz", "scale_format": "fp16"}),
        ("fp32", "uint4", {"zero_point": True, "rounding": "stochastic"}),
        *[("bf16", "int8", {"preset": tool, "zero_point": True}) for tool in TOOLS],
        *[("fp16", fmt, {"preset": tool}) for tool in TOOLS for fmt in ("int4", "e4m3")],
    ],
    ids=str,
)
def test_float_scales(source, fmt, options):
    x = tc.from_codes(edge_blocks(source, 6, 16), source)
    seed = 5 if options.get("rounding") == "stochastic" else None
    got = round_trip(x, fmt, scaling="group", block_size=4, seed=seed, **options)
    plan = resolve_scaled_conversion(x.format, fmt, **{"profile": "ocp", **options})
    back = resolve_conversion(fmt, source, "rne", True, "ocp")
    arrays = x.codes, np.arange(x.size).reshape(x.shape), got
    for codes, places, values in zip(*(blocks_of(a, 1, 4) for a in arrays), strict=True):
        held = [tc.exact.convert(x, source, "fp32").code if source == "fp64" else x for x in codes]
        scale, zero_point, elements = quantize_group(held, plan, seed, places)
        assert values == [value_of(code, scale, zero_point, back).code for code, _ in elements]


class Accelerator(TorchDispatchMode):
    """Fails at what some devices lack, or leave undefined."""

    TYPES = (torch.bool, torch.int8, torch.int16, torch.int32, torch.int64, torch.float32)

    def __init__(self):
        super().__init__()
        self.shifts = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = str(function)
        assert not any(word in name for word in ("_local_scalar", "nonzero", "masked_select"))
        if "shift" in name:
            self.shifts += 1
            count = torch.as_tensor(args[1])
            assert 0 <= count.min() <= count.max() < 8 * args[0].element_size()
        result = function.overloadpacket(*args, **kwargs or {})
        assert result.dtype in self.TYPES and result.ndim <= 8, name
        is_move = any(word in name for word in ("view", "_to_copy", "detach"))
        assert is_move or not result.is_floating_point(), name
        return result


CASES = [
    ("hif8", {"rounding": "hybrid", "profile": "ascend"}),
    ("int8", {"scaling": "token", "zero_point": True}),
    ("e4m3", {"scaling": "tile", "block_size": 3}),
    *itertools.product(("mxfp4", "nvfp4", "hif4"), [{"rounding": "stochastic"}]),
]


@pytest.mark.parametrize(("format", "options"), CASES, ids=str)
def test_it_needs_only_what_accelerators_have(format, options):
    from tilecast.torch import on_device
    from tilecast.torch.request import request_of, write_options

    x = tc.from_codes(edge_blocks("fp32", 70, 30), "fp32").to_torch().view(2, 4, 5, 70)
    request = request_of(write_options({"format": format, **options}), x.dtype, False)
    seed = torch.tensor(1) if options.get("rounding") == "stochastic" else None
    with Accelerator() as device:
        on_device.round_trip(x, request, seed, None)
    assert device.shifts > 10
    # These have no values to look at, and refuse to meet a tensor of another device.
    y = on_device.round_trip(x.to("meta"), request, seed, None)
    assert (y.is_meta, y.shape, y.dtype) == (True, x.shape, x.dtype)
