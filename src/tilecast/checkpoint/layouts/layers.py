"""Telling a tensor's kind of layer from its name and shape, as transformers' models have them."""

import re
from collections.abc import Iterable

from tilecast.checkpoint.store.tensors import Tensor

HEAD = "lm_head.weight"

_EMBEDDING = re.compile(r"\w*(embed\w*|emb)|wte|wpe|shared|relative_attention_bias")
# Deployed models keep these in full precision: output layers, and the routers of experts.
_SENSITIVE = re.compile(r"\w*head|embed_out|classifier|score|gate|router|shared_expert_gate")
# These models' layers are Conv1D, whose matrices are inputs x outputs.
TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp")
# Runtimes join each of these into one matrix: packed_modules_mapping in vLLM's models.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)
_EXPERT = re.compile(r"(?P<layer>(.*\.)?experts)\.\d+\.[^.]+\.weight", re.S)


def is_mask(tensor: Tensor) -> bool:
    """Some models store their attention masks as floats; GPT-2 calls them "bias"."""
    word, shape = tensor.name.rpartition(".")[2], tensor.shape
    is_square = len(shape) == 4 and shape[:2] == (1, 1) and shape[2] == shape[3]
    return word.rpartition("_")[2] == "mask" or (word == "bias" and is_square)


def is_linear(tensor: Tensor) -> bool:
    layer = _layer(tensor.name)[1]
    is_matrix = len(tensor.shape) == 2 and tensor.name.endswith(".weight")
    return is_matrix and (layer == "embed_out" or not _EMBEDDING.fullmatch(layer))


def is_usually_quantized(tensor: Tensor) -> bool:
    return is_linear(tensor) and not _SENSITIVE.fullmatch(_layer(tensor.name)[1])


def fused_groups(names: Iterable[str]) -> list[list[str]]:
    """The weights that runtimes join into one matrix, such as those of q, k and v."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name in names:
        parent, layer = _layer(name)
        for members in _FUSED:
            if layer in members and name.endswith(".weight"):
                groups.setdefault((parent, members), []).append(name)
    return list(groups.values())


def expert_groups(names: Iterable[str]) -> list[list[str]]:
    """The weights of each layer's experts, which runtimes stack and give a single scheme."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if match := _EXPERT.fullmatch(name):
            groups.setdefault(match["layer"], []).append(name)
    return list(groups.values())


def _layer(name: str) -> tuple[str, str]:
    """The parent and the layer: "a.b" and "c" for "a.b.c.weight"."""
    parent, _, layer = name.rpartition(".")[0].rpartition(".")
    return parent, layer
