"""Run by a release, to store what its users could: python stored_by_release.py FOLDER RELEASE

It writes notes.json, with each file's name, the options that read it, and what it must hold.
The test imports `fingerprint` from here, so that both sides describe an object in the same way.
"""

import json
import os
import pickle
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import tilecast as tc

X = np.random.default_rng(0).normal(0, 3, (3, 70)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).normal(0, 0.05, (8, 128)).astype(np.float32)


def own_format():
    return tc.define_format("E3M4", exponent_bits=3, fraction_bits=4)


def weight_bits(path, tensor):
    return np.asarray(tc.checkpoint.load(path)[tensor], np.float32).view(np.uint32).tolist()


def part_codes(blocks):
    return {name: part.codes.tolist() for name, part in blocks.parts.items()}


def fingerprint(value):
    """What an object holds, or what it does when it is used."""
    if isinstance(value, tc.Array):
        return [value.format.name, value.codes.tolist(), int(value.flags)]
    if isinstance(value, tc.BlockArray):
        return [value.format.name, part_codes(value), value.dequantize().codes.tolist()]
    if isinstance(value, tc.Format):
        return fingerprint(tc.convert(np.abs(X[0]), value, saturate=True))
    if isinstance(value, tc.BlockFormat):
        return fingerprint(tc.block_quantize(X, value))
    if isinstance(value, tc.Rounding):
        return fingerprint(tc.convert(X[0], "bf16", rounding=value))
    if isinstance(value, tc.ConversionProfile):
        return fingerprint(tc.convert([np.nan, 1e9], "e4m3", saturate=True, profile=value))
    if isinstance(value, tc.Flags):
        return int(value)
    if isinstance(value, tc.Accumulation):
        return fingerprint(tc.matmul(np.float16(X), np.float16(X.T), accumulation=value))
    import torch

    return value(torch.tensor(WEIGHTS)).tolist()


def arrays():
    for fmt in (*tc.FORMATS, own_format()):
        y = tc.convert(np.abs(X[:, :5]), fmt, saturate=True)
        for suffix in ("safetensors", "npy", "bin", "csv", "hex"):
            options = {"shape": y.shape} if suffix == "bin" else {}
            says_its_type = suffix == "safetensors" and fmt != own_format()
            tc.save(name := f"{fmt}.{suffix}", y)
            yield name, fmt.name, says_its_type, options, y.codes.tolist()


def doubtful_tables():
    """Codes that look like the offsets of a hex dump, or like a heading."""
    for name, codes in (("offsets", [[0, 9], [1, 8]]), ("heading", [[0xC0, 0xC1], [3, 4]])):
        tc.save(name := f"{name}.hex", np.uint8(codes))
        yield name, codes


def blocks():
    for fmt in tc.BLOCK_FORMATS:
        for axis in (0, 1):
            quantized = tc.block_quantize(X, fmt, axis=axis)
            for suffix in ("safetensors", "npy", "bin", "txt"):
                tc.save_blocks(name := f"blocks-{fmt.name}-{axis}.{suffix}", quantized)
                yield name, fmt.name, X.shape, axis, part_codes(quantized)


def converted(source, name, tensor, fmt, **options):
    tc.checkpoint.convert(source, name, fmt, **options)
    return name, tensor, weight_bits(name, tensor)


def models():
    """tilecast's own layout in version 1, as a file and as a folder of shards."""
    tc.save("model.safetensors", X, tensor="w")
    for fmt in ("hif8", "e4m3:channel", "s4:tensor", "mxfp4", "mxfp6_e2m3", "nvfp4", "hif4"):
        yield converted("model.safetensors", f"model-{fmt.split(':')[0]}.safetensors", "w", fmt)
    os.mkdir("folder")
    Path("folder/config.json").write_text('{"model_type": "llama"}')
    for name in ("up.weight", "down.weight"):
        tc.save(f"folder/{name}.safetensors", X, tensor=name)
    for fmt in ("int8:channel", "nvfp4"):
        yield converted("folder", f"folder-{fmt[:4]}", "up.weight", fmt)


def later_models():
    """Version 2 of that layout, and the layouts of the targets."""
    for number, fmt in enumerate(
        [
            "int4:group:block_size=32",
            "int4:group:block_size=32:zero_point:scale_format=bf16",
            "int8:channel:zero_point",
            "int8:tensor:scale_format=fp16",
            "e4m3:tile:block_size=2",
            own_format(),
        ]
    ):
        yield converted("model.safetensors", f"version2-{number}.safetensors", "w", fmt)
    os.mkdir("llama")
    Path("llama/config.json").write_text('{"model_type": "llama", "dtype": "float32"}')
    tensor = "model.layers.0.mlp.down_proj.weight"
    tc.save("llama/model.safetensors", WEIGHTS, tensor=tensor)
    for target, formats in TARGETS.items():
        for number, fmt in enumerate(formats):
            yield converted("llama", f"{target}-{number}", tensor, fmt, target=target)


TARGETS = {
    "compressed-tensors": [
        *("mxfp4", "mxfp8", "nvfp4", "e4m3:tensor", "e4m3:channel", "e4m3:tile", "int8:channel"),
        *("int4:group:block_size=32", "int4:group:block_size=32:zero_point"),
    ],
    "msmodelslim": ["mxfp4", "mxfp8", "int8:channel"],
}


def pickles():
    values = [
        *tc.FORMATS,
        own_format(),
        *tc.BLOCK_FORMATS,
        *(tc.convert(X[:, :5], fmt) for fmt in ("hif8", "bf16", "s4", own_format())),
        *(tc.block_quantize(X, fmt, axis=0) for fmt in ("mxfp4", "nvfp4", "hif4")),
        tc.Rounding.RTZ,
        tc.ConversionProfile("mine", saturation_keeps_nan=True),
        tc.Flags.OF | tc.Flags.NX,
        tc.Accumulation(block=16, fraction_bits=25),
    ]
    for number, value in enumerate(values):
        Path(name := f"{number}.pickle").write_bytes(pickle.dumps(value))
        yield name, fingerprint(value)


def torch_pickles():
    import torch

    linear = torch.nn.Sequential(torch.nn.Linear(128, 4, bias=False))
    with torch.no_grad():
        linear[0].weight.copy_(torch.eye(4, 128))  # so that no sum rounds
    tc.torch.quantize_linears(linear, "int4:group:block_size=32:zero_point", "mxfp8")
    layers = [
        linear,
        tc.torch.FakeQuantize("hif8", profile="ascend"),
        tc.torch.FakeQuantize("nvfp4"),
        tc.torch.FakeQuantize("e4m3", scaling="token", rounding="stochastic", seed=3),
        tc.torch.FakeQuantize(own_format()),
    ]
    for number, layer in enumerate(layers):
        layer(torch.tensor(WEIGHTS))  # a layer that has run may hold more
        Path(name := f"layer-{number}.pickle").write_bytes(pickle.dumps(layer))
        yield name, fingerprint(layer)


def cases():
    """A folder, its input files, and the options that gave its golden."""
    from tilecast.cli.app import main

    for number, (inputs, options, to_generate) in enumerate(
        [
            (["input"], "--from fp32 --to hif8 --shape 4x128 --valid 4x65", ""),
            (["input"], "--from fp16 --to s8 --multiplier 12.5 --shape 32x64 --out-layout nz", ""),
            (["input"], "--from bf16 --to mxfp4 --shape 16x128", ""),
            (["input"], "--from fp32 --to s16 --device a2 --staged", ""),
            (["input_x", "input_y"], "--op multiply --from fp16 --shape 256", "--seed 7"),
            (["input"], "--op sum --from fp16 --shape 8x64", ""),
            (["input_a", "input_b"], "--op matmul --from mxfp8 --shape 16x64x16", ""),
        ]
    ):
        try:
            main(["generate", name := f"case{number}", *f"{options} {to_generate}".split()])
        except SystemExit as stop:
            assert not stop.code
        yield name, inputs, options


if __name__ == "__main__":
    folder, release = sys.argv[1:]
    assert tc.__file__.startswith(folder)
    os.chdir(folder)
    writers = [arrays, blocks, models]
    if release != "65f4441":
        writers += [doubtful_tables, later_models, pickles, cases]
        if find_spec("torch"):
            writers.append(torch_pickles)
    Path("notes.json").write_text(json.dumps({x.__name__: list(x()) for x in writers}))
