"""Experts that are stored as stacks of three axes, seen as the matrices that loaders want.

A layer has two stacks. `down_proj` has a matrix for each expert, and `gate_up_proj` has its gate
and up matrices side by side. Nothing is read here: a view only says where its elements lie.
"""

from collections.abc import Mapping
from dataclasses import replace

from tilecast.checkpoint.layouts.layers import experts_of
from tilecast.checkpoint.store.encoding import Encoding
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError, FileError
from tilecast.ops.blocks.blocking import Shape

# transformers loads the float experts of these families only as stacks, though quantized models
# have them split for vLLM.
SPLIT_FOR_VLLM = ("llama4", "llama4_text", "qwen3_vl_moe")

_HALVES = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


def is_stack(tensor: Tensor) -> bool:
    is_named_so = tensor.name.rpartition(".")[2] in _HALVES and bool(experts_of(tensor.name))
    return is_named_so and len(tensor.shape) == 3


def split(stack: Tensor, tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """The matrices of each expert, as outputs x inputs, named like "experts.0.up_proj.weight"."""
    module, _, word = stack.name.rpartition(".")
    count, height, width = stack.shape
    is_transposed, halves = _is_transposed(module, tensors), _HALVES[word]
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
    family = (checkpoint.config or {}).get("model_type")
    is_split = any(len(x.shape) == 2 and experts_of(x.name) for x in checkpoint.tensors)
    if is_split and family in SPLIT_FOR_VLLM:
        raise ArgumentError(
            f"this model has a matrix for each expert, and transformers loads a float {family} "
            "only with its experts stacked, which tilecast does not do; for the weights as they "
            "are, name a .safetensors file as the output"
        )


def _is_transposed(module: str, tensors: Mapping[str, Tensor]) -> bool:
    """Whether the matrices are inputs x outputs. Only one way can fit both stacks' shapes."""
    both, down = (tensors[x].shape if (x := f"{module}.{w}") in tensors else () for w in _HALVES)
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
