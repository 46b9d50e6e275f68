"""Every sweep, by name."""

import itertools
from collections.abc import Iterator
from functools import partial

import tilecast as tc
from proof import (
    arithmetic,
    block_routes,
    device_routes,
    estimates,
    fp32,
    functions,
    narrowing,
    product_routes,
    routes,
    sixteen,
    sum_routes,
)
from proof.journal import Sweep
from proof.judge import MODES, try_operation
from tilecast.ops.registry import OPERATIONS

_FP16_PARTS = 16

Named = Iterator[tuple[str, Sweep]]


def sweeps() -> dict[str, Sweep]:
    conversions = dict(conversion_sweeps())
    return {
        **{f"arithmetic {name}": x for name, x in arithmetic_sweeps()},
        **dict(route_sweeps()),
        **dict(function_sweeps()),
        **dict(estimate_sweeps()),
        **{f"narrowing {name}": x for name, x in narrowing_sweeps() if name not in conversions},
        **conversions,
    }


def conversion_name(source: str, fmt: tc.Format, mode: str, saturate: bool) -> str:
    return f"{source.lower()} to {fmt} {mode} {'saturating' if saturate else 'plain'}"


def conversion_sweeps() -> Named:
    sources = ("fp32", "fp16", "bf16", "s16", "u16")
    for source, fmt, mode, saturate in itertools.product(sources, tc.FORMATS, MODES, (False, True)):
        name = conversion_name(source, fmt, mode, saturate)
        trial = partial(try_operation, "convert", source, [mode], format=fmt, saturate=saturate)
        if source != "fp32":
            yield name, Sweep(partial(sixteen.sweep, source, fmt.name, mode, saturate), trial)
        elif fmt.bits <= 16:
            yield name, Sweep(partial(fp32.sweep, fmt.name, mode, saturate), trial)


def narrowing_sweeps() -> Named:
    judges = (OPERATIONS["convert"].exact,)
    for x in narrowing.variants():
        name = conversion_name(x.source.name, x.destination, x.rounding.value, x.saturate)
        trial = partial(try_operation, "convert", x.source, **narrowing.options_of(x))
        sweep = Sweep(partial(narrowing.sweep, x), trial, judges)
        yield name + " ocp" * x.profile.saturation_keeps_nan, sweep


def arithmetic_sweeps() -> Named:
    def in_all_modes(name: str, fmt: str, flush: bool = False, firsts: range | tuple = ()) -> Sweep:
        trial = partial(try_operation, name, fmt, MODES, flush_subnormals=flush)
        return Sweep(partial(arithmetic.sweep, name, fmt, flush, firsts), trial, _judges(name))

    def exactly(name: str, fmt: str, **options: object) -> Sweep:
        run = partial(arithmetic.sweep_exactly, name, fmt, **options)
        return Sweep(run, partial(try_operation, name, fmt, **options), _judges(name))

    small = [fmt for fmt in narrowing.NAMED_FORMATS if fmt.bits <= 8]
    floats = [x.name for x in small if x.descriptor.has_zero and x.canonical_nan is not None]
    for fmt, flush in itertools.product(floats, (False, True)):
        label = f"{fmt} {'flushing' if flush else 'gradual'}"
        small_float = partial(exactly, fmt=fmt, flush_subnormals=flush)
        for name in arithmetic.IN_DOUBLES:
            yield f"8-bit {name} {label}", in_all_modes(name, fmt, flush)
        for name, nan in itertools.product(("maximum", "minimum"), ("ignore", "propagate")):
            yield f"8-bit {name} {label} {nan}", small_float(name, nan=nan)
        for mode in MODES:
            yield f"8-bit round {label} {mode}", small_float("round", rounding=mode)
    for name, fmt in itertools.product(arithmetic.IN_INTEGERS, small):
        if fmt.is_integer:
            run = partial(arithmetic.sweep_integers, name, fmt.name)
            yield f"integer {name} {fmt}", Sweep(run, partial(try_operation, name, fmt))
    for fmt, mode in itertools.product(("FP16", "BF16"), MODES):
        yield f"16-bit round {fmt} {mode}", exactly("round", fmt, rounding=mode)
    for name, part in itertools.product(("add", "multiply", "divide"), range(_FP16_PARTS)):
        firsts = range(part, 1 << 16, _FP16_PARTS)
        yield f"16-bit {name} FP16 part {part + 1}", in_all_modes(name, "fp16", firsts=firsts)


def route_sweeps() -> Named:
    for module in (routes, device_routes, product_routes, sum_routes, block_routes):
        trials = module.sweeps(size=4)
        yield from ((name, Sweep(run, trials[name])) for name, run in module.sweeps().items())


def function_sweeps() -> Named:
    for name, run in functions.sweeps().items():
        if run.func is functions.sweep_fp32:
            yield name, Sweep(run, partial(try_operation, *run.args, "fp32"))
        elif run.func is functions.sweep_sixteen:
            yield name, Sweep(run, partial(try_operation, *run.args[:2], run.args[2:]))
        else:
            yield name, Sweep(run, partial(run, stride=1 << 30))


def estimate_sweeps() -> Named:
    trials = estimates.sweeps(stride=2049)
    for name, run in estimates.sweeps().items():
        yield name, Sweep(run, trials[name], (f"tilecast.exact.ascend:{run.args[0]}",))


def _judges(operation: str) -> tuple[str, ...]:
    return (OPERATIONS[operation].exact,)
