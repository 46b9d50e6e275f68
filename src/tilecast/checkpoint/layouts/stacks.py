"""Experts that are stored as stacks of three axes, seen as the matrices that loaders want.

A stack has a matrix for each expert. In some stacks, that is the expert's gate and up matrices side
by side. Nothing is read here: a view only says where its elements lie.
"""

from collections.abc import Mapping
from dataclasses import replace

from tilecast.checkpoint.layouts.families import has_part, is_layer, model_types
from tilecast.checkpoint.layouts.layers import experts_of
from tilecast.checkpoint.store.encoding import Encoding
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError, FileError
from tilecast.ops.blocks.blocking import Shape

# vLLM loads these families with a matrix for each expert. transformers loads their float experts
# only as stacks.
_SPLIT_FOR_VLLM = {
    *("llama4", "llama4_text", "qwen3_vl_moe", "gemma4", "gemma4_text", "step3p7"),
    *("granitemoe", "granitemoe_swa", "granitemoehybrid", "granitemoeshared"),
}
# The matrices that each kind of stack holds for an expert.
_MATRICES = {
    **dict.fromkeys(("gate_up_proj", "input_linear"), ("gate_proj", "up_proj")),
    **dict.fromkeys(("down_proj", "output_linear"), ("down_proj",)),
    "gate_proj": ("gate_proj",),
    "up_proj": ("up_proj",),
}
_PLACES_OF_EXPERTS = ("experts", "moe", "block_sparse_moe", "mlp", "feed_forward")


def is_stack(tensor: Tensor) -> bool:
    """Whether it is a stack that tilecast can split."""
    return len(tensor.shape) == 3 and _kind(tensor) in _MATRICES and bool(experts_of(tensor.name))


def looks_like_stack(tensor: Tensor) -> bool:
    """DBRX stacks its experts along the rows of a matrix, and the others along a third axis."""
    places = _PLACES_OF_EXPERTS if len(tensor.shape) == 3 else ["experts.mlp"]
    return has_part(tensor.name, places)


def vllm_takes_split(checkpoint: Checkpoint) -> bool:
    return not _SPLIT_FOR_VLLM.isdisjoint(model_types(checkpoint.config or {}))


def has_split_experts(checkpoint: Checkpoint) -> bool:
    """Whether it has a matrix for each expert, in a family whose float experts are stacks."""
    is_split = (is_layer(tensor) and experts_of(tensor.name) for tensor in checkpoint.tensors)
    return vllm_takes_split(checkpoint) and any(is_split)


def split(stack: Tensor, tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """The matrices of each expert, as outputs x inputs, named like "experts.0.up_proj.weight"."""
    module, halves = str(experts_of(stack.name)), _MATRICES[_kind(stack)]
    count, height, width = stack.shape
    is_transposed = not stack.name.endswith(".weight") and _is_transposed(module, tensors)
    outputs, inputs = (width, height) if is_transposed else (height, width)
    outputs //= len(halves)
    return [
        _view(
            stack,
            f"{module}.{expert}.{half}.weight",
            (outputs, inputs),
            expert * height * width + number * outputs * (1 if is_transposed else inputs),
            width if is_transposed else None,
        )
        for expert in range(count)
        for number, half in enumerate(halves)
    ]


def transposed(stack: Tensor) -> Tensor:
    count, height, width = stack.shape
    return _view(stack, stack.name, (count, width, height), 0, width)


def refuse_split_floats(checkpoint: Checkpoint) -> None:
    """Refuses a folder of floats that transformers would load with random experts."""
    if has_split_experts(checkpoint):
        raise ArgumentError(
            "this model has a matrix for each expert, and transformers loads its family in floats "
            "only with its experts stacked, which tilecast does not do; for the weights as they "
            "are, name a .safetensors file as the output"
        )


def _kind(stack: Tensor) -> str:
    return stack.name.removesuffix(".weight").rpartition(".")[2]


def _is_transposed(module: str, tensors: Mapping[str, Tensor]) -> bool:
    """Whether the matrices are inputs x outputs. Only one way can fit both stacks' shapes."""
    names = f"{module}.gate_up_proj", f"{module}.down_proj"
    both, down = (tensors[name].shape if name in tensors else () for name in names)
    if len(down) == 3:
        count, height, width = down
        if both in ((count, width, 2 * height), (count, 2 * width, height)):
            return both == (count, width, 2 * height)
    raise FileError(
        f"the stacks of {module!r} do not fit each other: gate_up_proj has the shape {both}, and "
        f"down_proj has {down}"
    )


def _view(stack: Tensor, name: str, shape: Shape, first: int, column_step: int | None) -> Tensor:
    """`first` is the place of the view's first element in the stack."""
    if stack.encoding is None or stack.encoding.is_opaque:
        raise ArgumentError(
            f"the stack of experts {stack.name!r} is quantized already; convert the model to bf16 "
            "first, and then for the target"
        )
    fmt, part = stack.value_format, stack.parts["elements"]
    stored = part.stored._replace(name=name, shape=shape)
    start = stored.start + first * fmt.bits // 8
    stored = stored._replace(start=start, stop=start + stored.size * fmt.bits // 8)
    parts = {"elements": part._replace(stored=stored, column_step=column_step)}
    return replace(stack, name=name, parts=parts, encoding=Encoding(fmt, shape), record=None)
