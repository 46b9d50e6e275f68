"""Other tools' layouts beside our own: the time on a real model, and the memory at ten times it."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import tilecast as tc
from bench.harness import milliseconds, race, report
from bench.suites.checkpoints import MODEL, measure, write_tenfold
from tilecast.io.safetensors import Entry, encode_header, read_header

AT_MOST = 1.5
WEIGHTS = "model.safetensors"
CT, ASCEND = "compressed-tensors", "msmodelslim"
# Our own layout gets the same tensors and the same scales.
SPARED = "*embed*"
WRITTEN = [
    (CT, "mxfp4"),
    (CT, "nvfp4"),
    (CT, "e4m3:tile:scale_format=bf16"),
    (CT, "int4:group:block_size=64:zero_point:scale_format=bf16"),
    (ASCEND, "mxfp8"),
    (ASCEND, "int8:channel:scale_format=bf16"),
]
EXPERT = (5760, 2880)  # the larger matrix of gpt-oss-20b


def as_block_fp8(entry: Entry) -> Entry:
    return entry._replace(name=entry.name.replace(".scales", "_scale_inv"))


def as_modelopt(entry: Entry) -> Entry:
    if entry.dtype == "F4":
        return entry._replace(dtype="U8", shape=(entry.shape[0], entry.shape[1] // 2))
    name = entry.name.replace(".scales", "_scale").replace(".tensor_scale", "_scale_2")
    return entry._replace(name=name)


# These hold the bytes of our own layout under other names.
RENAMED = [
    ("e4m3:tile", as_block_fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    ("nvfp4", as_modelopt, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
]


def new_model(folder: Path, quantization: dict | None = None) -> Path:
    """Returns the place for its weights."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    config = {"dtype": "bfloat16", "quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config))
    return folder / WEIGHTS


def convert(source: Path, folder: Path, fmt: str, **options: object) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    tc.checkpoint.convert(source, folder, fmt, **options)


def rename(own: Path, folder: Path, change: Callable[[Entry], Entry], settings: dict) -> None:
    tensors = sorted(read_header(own / WEIGHTS).tensors.values(), key=lambda x: x.start)
    with open(own / WEIGHTS, "rb") as source, open(new_model(folder, settings), "wb") as stream:
        stream.write(encode_header([change(tensor.entry) for tensor in tensors]))
        source.seek(tensors[0].start)
        shutil.copyfileobj(source, stream)


def write_experts(folder: Path, count: int) -> None:
    rng, shape = np.random.default_rng(0), (count, EXPERT[0], EXPERT[1] // 32)
    with open(new_model(folder, {"quant_method": "mxfp4"}), "wb") as stream:
        entries = [Entry("up_blocks", "U8", (*shape, 16)), Entry("up_scales", "U8", shape)]
        stream.write(encode_header(entries))
        for _ in range(count):
            stream.write(rng.bytes(EXPERT[0] * EXPERT[1] // 2))
        stream.write(rng.integers(118, 124, shape, np.uint8).tobytes())


def published(model: Path, own: Path, other: Path, experts: int) -> Iterator[str]:
    """Puts the same values into both folders, for each layout that we only read."""
    for fmt, change, settings in RENAMED:
        convert(model, own, fmt, exclude=SPARED)
        rename(own, other, change, settings)
        yield settings["quant_method"]
    write_experts(other, experts)
    convert(other, own, "mxfp4", axis=1)
    yield "gpt-oss"


def compare(label: str, own: Callable[[], None], other: Callable[[], None]) -> None:
    seconds = race({"own": own, "other": other}, rounds=3)
    report(label, seconds["other"] / seconds["own"], at_most=AT_MOST, detail=milliseconds(seconds))


def measure_time(model: Path, own: Path, other: Path, back: Path) -> None:
    reading = [partial(convert, source, back, "bf16") for source in (own, other)]
    for target, fmt in WRITTEN:
        label = f"{target} {fmt.partition(':')[0]}: time over our own layout's"
        ours = partial(convert, model, own, fmt, exclude=SPARED)
        compare(f"write {label}", ours, partial(convert, model, other, fmt, target=target))
        compare(f"read {label}", *reading)
    for name in published(model, own, other, 8):
        compare(f"read {name}: time over our own layout's", *reading)


def measure_memory(tenfold: Path, own: Path, other: Path, back: Path) -> None:
    def one(label: str, source: Path, folder: Path, *options: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        measure(f"tenfold: {label}", "convert", source, folder, "--to", *options)

    for target, fmt in WRITTEN:
        label = f"{target} {fmt.partition(':')[0]}"
        one(f"write {label}", tenfold, other, fmt, "--target", target)
        one(f"read {label}", other, back, "bf16")
    measure("tenfold: verify that against BF16", "verify", back, other)
    for name in published(tenfold, own, other, 80):
        one(f"read {name}", other, back, "bf16")
        if name == "fp8":
            one("fp8 to msmodelslim mxfp8", other, back, "mxfp8", "--target", ASCEND)


def run() -> None:
    weights = Path(hf_hub_download(MODEL, WEIGHTS))
    with tempfile.TemporaryDirectory() as scratch:
        model, *outputs = (Path(scratch, x) for x in ("model", "own", "other", "back"))
        if shutil.disk_usage(scratch).free < 34 * weights.stat().st_size:
            raise SystemExit(f"this suite needs 10 GB in {scratch}; set TMPDIR to another place")
        shutil.copyfile(weights, new_model(model))
        measure_time(model, *outputs)
        write_tenfold(weights, new_model(model))
        measure_memory(model, *outputs)
