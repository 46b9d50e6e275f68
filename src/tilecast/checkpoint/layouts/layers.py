"""The tensors that runtimes treat together or not at all: fused layers, experts and masks."""

import re
from collections.abc import Iterable

from tilecast.checkpoint.store.tensors import Tensor

# vLLM joins the layers of each row into one matrix, if a module has them. The rows gather the
# mappings of packed and stacked weights from all of its models.
_FUSED = (
    "q_proj k_proj v_proj g_proj b_proj f_a_proj g_a_proj o_gate_proj index_q_proj index_k_proj",
    "query key value",
    "q k v",
    "wq wk wv",
    "wq_du wk_dv wv_dv wr_du",
    "key_proj value_proj",
    "gate_proj up_proj",
    "w1 w3",
    "fc1 fc3",
    "q_a_proj kv_a_proj_with_mqa",
    "wq_a wkv",
    "in_proj_qkv in_proj_z",
    "in_proj_b in_proj_a",
)
_ROW_OF = {layer: row for row in _FUSED for layer in row.split()}
_EXPERT = re.compile(r"((?:.*\.)?experts)\.(\d+\.[^.]+\.weight|gate_up_proj|down_proj)", re.S)
# The stacks of GraniteMoE and of Step, which vLLM keeps under the usual name.
_OTHER_STACK = re.compile(
    r"(.*)\.((?<=_moe\.)(in|out)put_linear|(?<=\.moe\.)(gate|up|down)_proj)\.weight", re.S
)


def is_mask(tensor: Tensor) -> bool:
    """Some models store their attention masks as floats; GPT-2 calls them "bias"."""
    word, shape = tensor.name.rpartition(".")[2], tensor.shape
    is_square = len(shape) == 4 and shape[:2] == (1, 1) and shape[2] == shape[3]
    return word.rpartition("_")[2] == "mask" or (word == "bias" and is_square)


def fused_groups(names: Iterable[str]) -> list[list[str]]:
    """The weights that vLLM joins into one matrix, such as those of q, k and v."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in names:
        parent, _, layer = name.removesuffix(".weight").rpartition(".")
        if layer in _ROW_OF and name.endswith(".weight"):
            groups.setdefault((parent, _ROW_OF[layer]), []).append(name)
    return list(groups.values())


def experts_of(name: str) -> str | None:
    """The module of experts that holds this weight, such as "layers.0.mlp.experts"."""
    if match := _OTHER_STACK.fullmatch(name):
        return f"{match[1]}.experts"
    return match[1] if (match := _EXPERT.fullmatch(name)) else None


def expert_groups(names: Iterable[str]) -> list[list[str]]:
    """The weights of each layer's experts, which runtimes stack and give a single scheme."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if module := experts_of(name):
            groups.setdefault(module, []).append(name)
    return list(groups.values())


def first_experts(tensors: Iterable[Tensor]) -> set[str]:
    """The layers by which vLLM asks how experts are stored, whatever the files call them."""
    modules = {experts_of(tensor.name) for tensor in tensors} - {None}
    kinds = ("gate_proj", "up_proj", "down_proj", "w1", "w2", "w3")
    return {f"{module}.0.{kind}" for module in modules for kind in kinds}
