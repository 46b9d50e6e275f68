"""The float routes of the device's routines and of its fixpipe, compared as in `routes.py`."""

from functools import partial

import numpy as np

import tilecast as tc
from proof.routes import Operation, compare, hard_codes
from tilecast import ascend


def _by_rows(function: Operation) -> Operation:
    """Gives each element a row, and so parameters, of its own."""
    return lambda x, *rest, **more: function(x.reshape(-1, 1), *rest, **more).reshape(-1)


# The function of an element, a scale and an offset, and the element's type.
_ROUTINES: dict[str, tuple[Operation, str]] = {
    "tquant": (_by_rows(ascend.tquant), "fp32"),
    "tdequant": (_by_rows(ascend.tdequant), "s16"),
    "quant s8": (ascend.quant, "fp16"),
    "quant s4": (partial(ascend.quant, format="s4x2", sqrt_mode=True, device="a2"), "bf16"),
    "quant floor": (partial(ascend.quant, rounding="floor"), "fp32"),
    "quant hif8": (partial(ascend.quant, format="hif8"), "bf16"),
    "quantize s8": (ascend.quantize, "fp32"),
    "quantize e4m3": (partial(ascend.quantize, format="e4m3"), "fp16"),
    "anti_quant fp16": (ascend.anti_quant, "s8"),
    "anti_quant free": (partial(ascend.anti_quant, saturate=False), "e5m2"),
    "anti_quant bf16": (partial(ascend.anti_quant, format="bf16"), "s4x2"),
}
_FIXPIPES = (
    *("s32 s8 a2", "s32 u8 950", "s32 fp16 950", "s32 bf16 950"),
    *("fp32 s8 950", "fp32 fp16 950", "fp32 fp32 950", "fp32 hif8 950"),
)


def sweeps(size: int = 1 << 15) -> dict[str, partial]:
    found = {f"route device {name}": partial(_routine, *x, size) for name, x in _ROUTINES.items()}
    return found | {f"route fixpipe {x}": partial(_fixpipe, *x.split(), size) for x in _FIXPIPES}


def _elements(name: str, size: int, seed: int) -> tc.Array:
    """Hard codes, and then as many numbers whose products are often ties, in range or not."""
    fmt, rng = tc.get_format(name), np.random.default_rng(seed)
    if name in ("fp32", "fp16", "bf16"):
        hard = hard_codes(name, size, seed).codes
    else:
        hard = rng.integers(0, 1 << fmt.bits, size).astype(fmt.code_dtype)
    quarters = np.rint(rng.standard_normal(size) * 2.0 ** rng.integers(1, 12, size)) / 4
    return tc.from_codes(np.append(hard, tc.convert(quarters, fmt, saturate=True).codes), fmt)


def _routine(operation: Operation, source: str, size: int) -> int:
    scales, offsets = (_elements("fp32", size, seed) for seed in (1, 2))
    return compare(operation, _elements(source, size, 0), scales, offsets)


def _fixpipe(source: str, fmt: str, device: str, size: int) -> int:
    rng, scales = np.random.default_rng(3), _elements("fp32", size, 1).codes
    field = scales >> 23 & 0xFF
    defined = np.where((field == 0) | (field == 0xFF), scales & 0x80000000, scales)
    words = rng.integers(0, 1 << 15, scales.size).astype(np.uint64) << np.uint64(32) | defined

    def operation(acc: tc.Array, words: tc.Array, **options: bool) -> tc.Array:
        return ascend.fixpipe(acc, fmt, words.codes, device=device, **options)

    operands = _elements(source, size, 0), tc.from_codes(words, "u64")
    return sum(
        compare(partial(operation, relu=x, saturate=not x), *operands) for x in (False, True)
    )
