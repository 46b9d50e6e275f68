"""Opening a model in any layout, and refusing one that is quantized in a way we do not know."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tilecast._support.arguments import alternatives
from tilecast._support.atomic import PathLike
from tilecast.checkpoint.layouts import compressed_tensors, msmodelslim, published
from tilecast.checkpoint.layouts.config import OWN_MARK, quantization_in, read_settings
from tilecast.checkpoint.layouts.layers import is_mask
from tilecast.checkpoint.layouts.scheme import Json, Layout
from tilecast.checkpoint.store.shards import (
    CONFIG,
    SUFFIX,
    Checkpoint,
    open_checkpoint,
    other_files,
)
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import FileAccessError, FileError
from tilecast.io.names import beside
from tilecast.io.safetensors import NARROW_DTYPES
from tilecast.io.scales import names_in_other_shards, scale_names

# The keys are the values of quant_method in config.json.
LAYOUTS = {
    layout.name: layout
    for layout in (
        compressed_tensors.LAYOUT,
        msmodelslim.LAYOUT,
        published.FP8,
        published.MODELOPT,
        published.GPT_OSS,
    )
}
_PACKED = re.compile(r"weight|W_q|qdata|codes")
# The tools that give their tensors such names, so that an error can name the tool.
_TOOL_OF_NAME = {
    "scale_inv": "block FP8",
    "weight_scale_2": "ModelOpt NVFP4",
    "weight_packed": "compressed-tensors",
    "_blocks": "gpt-oss MXFP4",
    "deq_scale": "msModelSlim",
    "weight_offset": "msModelSlim",
    "qweight": "GPTQ or AWQ",
    "absmax": "bitsandbytes",
    "SCB": "bitsandbytes",
    "biases": "MLX",
    "qdata": "torchao",
    "W_q": "HQQ",
}


def open_model(path: PathLike) -> Checkpoint:
    """The checkpoint, with each quantized weight as one tensor that has its scales."""
    checkpoint = open_checkpoint(path)
    scales = beside(checkpoint.shards[0].path, "scales")
    if checkpoint.folder is None and os.path.isfile(scales):
        raise FileError(
            f"{os.fspath(path)} holds the elements of one array, whose scales are in {scales}; "
            "read both with load_blocks, or name their block format with convert --from"
        )
    folder = checkpoint.folder or os.path.dirname(checkpoint.shards[0].path)
    # A single file of floats need not belong to the quantized model whose configuration is near it.
    if checkpoint.folder is not None or any(map(_is_narrow, checkpoint.tensors)):
        checkpoint = replace(checkpoint, config=read_settings(folder, CONFIG))
        if found := _find_layout(os.fspath(path), folder, checkpoint.config):
            checkpoint = _joined(os.fspath(path), checkpoint, *found)
    _refuse_stray_scales(os.fspath(path), checkpoint)
    return checkpoint


class Contents(NamedTuple):
    """Everything in a model's folder. Each file that is not hidden is in exactly one field."""

    # The model has the key "". A model in a subfolder has a key such as "2_Dense/", and any other
    # safetensors file one such as "ema.safetensors/".
    checkpoints: dict[str, Checkpoint]
    files: dict[str, str]  # the paths of all other files, by their names within the folder
    second_copies: dict[str, str]  # likewise, of files such as pytorch_model.bin
    unreadable: dict[str, str]  # why each of these files cannot be read

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors of all checkpoints, with names such as "2_Dense/linear.weight"."""
        return [
            replace(tensor, name=prefix + tensor.name)
            for prefix, checkpoint in self.checkpoints.items()
            for tensor in checkpoint.tensors
        ]

    def check_unchanged(self) -> None:
        for checkpoint in self.checkpoints.values():
            checkpoint.check_unchanged()


def open_contents(path: PathLike) -> Contents:
    """Opens the model as `open_model` does, and every other safetensors file in its folder."""
    model = open_model(path)
    contents = Contents({"": model}, *other_files(model))
    files = contents.files
    for prefix in sorted({x[: x.rfind("/") + 1] for x in files if x.endswith(SUFFIX)} - {""}):
        with suppress(FileError):  # the subfolder is not one model, so its files are opened singly
            inner = open_model(os.path.join(model.folder or "", prefix))
            names = [prefix + shard.name for shard in inner.shards]
            if files.keys() >= set(names):
                contents.checkpoints[prefix] = inner
                for name in (*names, prefix + (inner.index_name or "")):
                    files.pop(name, None)
    for name in [name for name in files if name.endswith(SUFFIX)]:
        try:
            contents.checkpoints[f"{name}/"] = open_model(files.pop(name))
        except FileError as error:
            contents.unreadable[name] = f"cannot be opened: {error}"
    return contents


def _find_layout(path: str, folder: str, config: Json | None) -> tuple[Layout, Json] | None:
    for layout in LAYOUTS.values():
        if layout.file and (description := read_settings(folder, layout.file)) is not None:
            return layout, description
    quantization = quantization_in(config)
    if quantization is None or quantization.keys() == OWN_MARK.keys():
        return None
    method = str(quantization.get("quant_method", "a scheme that its config.json does not name"))
    if method not in LAYOUTS:
        raise FileError(
            f"{path} is quantized with {method}, and tilecast reads {alternatives(LAYOUTS)}; "
            "let the tool that made it restore float weights first"
        )
    return LAYOUTS[method], quantization


def _joined(path: str, checkpoint: Checkpoint, layout: Layout, settings: Json) -> Checkpoint:
    stored = {tensor.name: tensor for tensor in checkpoint.tensors if not tensor.is_scaled}
    calibration = re.compile(rf"(.*\.)?({layout.calibration})", re.S)
    try:
        weights = {tensor.stored.name: tensor for tensor in layout.read(settings, stored)}
        taken = {part.stored.name for tensor in weights.values() for part in tensor.parts.values()}
        rest = {
            tensor.name: replace(tensor, is_calibration=bool(calibration.fullmatch(tensor.name)))
            for tensor in checkpoint.tensors
            if tensor.name not in taken
        }
        _check_rest(rest.values(), {tensor.name for tensor in weights.values()})
    except FileAccessError:
        raise
    except (FileError, AttributeError, TypeError, re.error) as error:
        # The last three arise if the JSON does not have the structure that the tool writes.
        reason = error if isinstance(error, FileError) else f"its settings are malformed ({error})"
        advice = "; if it is a shard, name the model's folder" if checkpoint.folder is None else ""
        raise FileError(
            f"{path} is quantized with {layout.name} in a way that tilecast does not read: "
            f"{reason}{advice}"
        ) from None
    known = weights | rest
    shards = [
        replace(shard, tensors=[known[x.name] for x in shard.tensors if x.name in known])
        for shard in checkpoint.shards
    ]
    return replace(checkpoint, shards=shards, layout=layout.name)


def _check_rest(rest: Iterable[Tensor], weights: set[str]) -> None:
    """Refuses an unknown tensor in a quantized layer, such as an order of its columns."""
    layers = {name.removesuffix(".weight") for name in weights if name.endswith(".weight")}
    for tensor in rest:
        if tensor.is_calibration:
            continue
        layer, _, word = tensor.name.rpartition(".")
        if tensor.name in weights or (layer in layers and word != "bias"):
            raise FileError(f"a quantized layer also has the tensor {tensor.name!r}")
        if _is_narrow(tensor):
            raise FileError(f"{tensor.name!r} holds {tensor.stored.dtype}, and has no scales")


def _is_narrow(tensor: Tensor) -> bool:
    """Whether it could be the elements of a quantized matrix, and is not ours."""
    dtype = tensor.stored.dtype
    if tensor.record is not None or len(tensor.shape) < 2 or is_mask(tensor):
        return False
    is_packed = dtype[0] in "IU" and bool(_PACKED.search(tensor.name.rpartition(".")[2]))
    return is_packed or dtype.startswith(NARROW_DTYPES)


def _refuse_stray_scales(path: str, checkpoint: Checkpoint) -> None:
    """Refuses 8-bit or 4-bit tensors that have scales beside them which no layout has claimed."""
    narrow = list(filter(_is_narrow, checkpoint.tensors))
    names = [tensor.name for tensor in checkpoint.tensors if not tensor.is_calibration]
    if narrow and checkpoint.folder is None:  # a lone shard's scales may be in the next shard
        names += names_in_other_shards(Path(path), narrow[0].name)
    layers: dict[str, list[str]] = {}
    for name in names:
        layers.setdefault(name.rpartition(".")[0], []).append(name)
    for tensor in narrow:
        layer = tensor.name.rpartition(".")[0]
        near = [*layers.get(layer, ()), *layers.get(tensor.name, ())]
        if scales := scale_names(tensor.stored, near):
            signs = (x for sign, x in _TOOL_OF_NAME.items() if any(sign in y for y in near))
            raise FileError(
                f"{path} looks quantized with {next(signs, 'an unknown scheme')}: "
                f"{tensor.name!r} holds {tensor.stored.dtype} and has {scales[0]!r} beside it. "
                f"tilecast reads {alternatives(LAYOUTS)}, from a folder whose configuration says so"
            )
