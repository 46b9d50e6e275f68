"""What holds for every operation. A new record is tested here without a line being added."""

import inspect
import pickle
import pkgutil
import random

import numpy as np
import pytest
from support.command import tilecast
from support.judge import assert_equals_exact

import tilecast as tc
from tilecast.ops.registry import OPERATIONS

VALUES = {
    "rounding": [mode.value for mode in tc.Rounding],
    "saturate": [False, True],
    "profile": ["pto", "ocp", "ascend"],
    "flush_subnormals": [False, True],
    "nan": ["ignore", "propagate"],
    "multiplier": [0.25, 12.5, 2.0**-140],
    "zero_point": [0, 3, 127],
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))


def requests(operation, count, seed):
    """Seeded formats and settings that the operation takes, each source at most once."""
    rng = random.Random(f"{operation.name} {seed}")
    names = [each.name for each in (*operation.options, *operation.parameters)]
    defaults, found = [option.default for option in operation.options], []
    for source in rng.sample(tc.FORMATS, len(tc.FORMATS)):
        for fmt in rng.sample(tc.FORMATS, len(tc.FORMATS)) if operation.takes_format else [None]:
            try:
                operation.prepare(source, fmt, *defaults)
            except (tc.ArgumentError, tc.ArgumentTypeError):
                continue
            settings = {name: rng.choice(VALUES[name]) for name in names}
            if operation.name == "divide" and source.is_integer:
                settings["rounding"] = "rtz"  # the only mode that it takes
            found.append((source, fmt, settings))
            break
    assert found
    return found[:count]


@each_operation
def test_the_kernel_equals_its_exact_twin(operation, engine):
    twin, function = pkgutil.resolve_name(operation.exact), getattr(tc, operation.name)
    for source, fmt, settings in requests(operation, 6, engine):
        inputs = tc.golden.generate(source, fmt, operation=operation.name, shape=259).inputs
        destination = [fmt] * operation.takes_format
        result = function(*inputs, *destination, element_flags=True, **settings)
        if "multiplier" in settings:
            settings["multiplier_code"] = int(np.float32(settings.pop("multiplier")).view("u4"))
        rows = list(zip(*(x.codes.tolist() for x in inputs), strict=True))
        expected = [twin(*row, source, *destination, **settings) for row in rows]
        assert_equals_exact(result, expected, rows, f"{source} {fmt} {settings}")


@each_operation
def test_the_function_has_the_arguments_of_its_record(operation):
    arguments = inspect.signature(getattr(tc, operation.name)).parameters
    assert tuple(arguments)[: len(operation.operands)] == operation.operands
    assert ("format" in arguments) == operation.takes_format
    assert {"element_flags", "out"} <= arguments.keys()
    for option in operation.options:
        assert option.parse(arguments[option.name].default) == option.parse(option.default)
    for parameter in operation.parameters:
        assert arguments[parameter.name].default == parameter.default


@each_operation
def test_a_case_is_generated_verified_and_explained(operation, tmp_path):
    for source, fmt, settings in requests(operation, 2, "commands"):
        words = ["--op", operation.name, "--from", source.name, "--shape", "4x16"]
        words += ["--to", fmt.name] if fmt else []
        for name, value in settings.items():
            flag = name.replace("_", "-")
            words.append(
                {True: f"--{flag}", False: f"--no-{flag}"}[value]
                if type(value) is bool
                else f"--{flag}={value}"
            )
        *inputs, golden = tilecast("generate", tmp_path, *words, "--json").json["files"]
        assert len(inputs) == len(operation.operands)

        arrays = [tc.load(path, source) for path in inputs]
        result = getattr(tc, operation.name)(*arrays, *[fmt] * operation.takes_format, **settings)
        result.tofile(tmp_path / "output.bin")
        dump = tmp_path / "output.bin"
        assert tilecast("verify", dump, golden, "--format", result.format.name).status == 0
        assert tilecast("explain", *inputs, dump, *words).status == 0


@each_operation
@pytest.mark.sweep(every=3)
def test_a_case_with_a_quirk_survives_pickling(operation):
    source = "s8" if operation.name == "dequantize" else "fp16"
    fmt = "s8" if operation.takes_format else None
    quirk = "flush-results" if source == "s8" else "flush-inputs"
    case = tc.golden.generate(source, fmt, operation=operation.name, shape=8, quirks=[quirk])
    copy = pickle.loads(pickle.dumps(case))
    assert copy.golden.tobytes() == case.golden.tobytes()
    assert copy.blind_spots == case.blind_spots
