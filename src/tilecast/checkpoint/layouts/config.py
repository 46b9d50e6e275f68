"""A model's config.json: what it says of quantization, and what it must say after a conversion."""

import os
from typing import Any

from tilecast.checkpoint.layouts.scheme import Json
from tilecast.checkpoint.store.shards import Checkpoint, read_json
from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, FP16, FP32

KEY = "quantization_config"
# This lacks a quant_method on purpose. transformers then refuses the model, whereas it would load
# one with an unknown method after a mere warning.
OWN_MARK = {
    "tilecast": "Only tilecast reads these weights. For a framework, convert them to bf16, or "
    "with --target compressed-tensors or --target msmodelslim."
}
DTYPES = {"bfloat16": BF16, "float16": FP16, "float32": FP32}

_KEYS = (KEY, "compression_config", "quantization")  # the second is older, and the third is MLX's
_DTYPE_KEYS = ("dtype", "torch_dtype")


def read_settings(folder: str, name: str) -> dict[str, Any] | None:
    """Reads one of the model's JSON files, or returns None if the folder lacks it."""
    path = os.path.join(folder, name)
    if not os.path.lexists(path):
        return None
    settings = read_json(path)
    if not isinstance(settings, dict):
        raise FileError(f"{path} must hold a JSON object, with the model's settings")
    return settings


def quantization_in(config: Json | None) -> Json | None:
    found = (level.get(key) for level in _levels(config or {}) for key in _KEYS)
    return next((each for each in found if each and isinstance(each, dict)), None)


def model_dtype(checkpoint: Checkpoint) -> Format:
    """The float type that a loader gives the model: as configured, or else as stored."""
    names = (level.get(key) for level in _levels(checkpoint.config or {}) for key in _DTYPE_KEYS)
    named = [DTYPES[name] for name in map(str, names) if name in DTYPES]
    stored = [x.stored.format for x in checkpoint.tensors if not x.is_calibration]
    return next((fmt for fmt in (*named, *stored) if fmt and fmt in DTYPES.values()), BF16)


def ties_embeddings(checkpoint: Checkpoint) -> bool | None:
    """None if the configuration leaves it to the family's default."""
    key = "tie_word_embeddings"
    stated = [level[key] for level in _levels(checkpoint.config or {}) if key in level]
    return any(stated) if stated else None


def layer_count(checkpoint: Checkpoint) -> int | None:
    counts = (level.get("num_hidden_layers") for level in _levels(checkpoint.config or {}))
    return max((count for count in counts if isinstance(count, int)), default=None)


def updated(config: Json, quantization: Json | None, dtype: Format | None) -> dict[str, Any]:
    """A copy of `config` with the new `quantization`, and with `dtype` wherever it names a type."""
    names = [name for name, fmt in DTYPES.items() if fmt == dtype]

    def cleaned(level: Json) -> dict[str, Any]:
        kept = {key: x for key, x in level.items() if not (key in _KEYS and isinstance(x, dict))}
        return kept | {key: name for key in _DTYPE_KEYS if key in level for name in names}

    result = cleaned(config)
    for text_config in _levels(config)[1:]:
        result["text_config"] = cleaned(text_config)
    return result if quantization is None else result | {KEY: quantization}


def _levels(config: Json) -> list[Json]:
    """A model of text and images keeps its language model's settings apart."""
    return [level for level in (config, config.get("text_config")) if isinstance(level, dict)]
