"""A round trip by the compiled kernels, for tensors that are on the CPU or are copied there."""

from tilecast.array import Array
from tilecast.engine.torch_executor import Tensor
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.convert import convert_at
from tilecast.ops.creation import asarray
from tilecast.ops.scaled import dequantize_scaled, extents_of, quantize_scaled, scales_for
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.scaling import ScaledConversion
from tilecast.torch.recipe import Recipe


def round_trip(x: Tensor, recipe: Recipe, seed: Tensor, tensor_scale: Tensor) -> Tensor:
    seed = None if seed is None else seed.item() % (1 << 64)
    tensor_scale = None if tensor_scale is None else tensor_scale.cpu()
    values = _values(asarray(x.cpu()), recipe, seed, tensor_scale)
    return values.to_torch().contiguous().to(x.device)


def _values(array: Array, recipe: Recipe, seed: int | None, tensor_scale: Tensor) -> Array:
    plan = recipe.plan
    if isinstance(plan, BlockConversion):
        blocks = quantize_blocks(array, plan, recipe.axis, seed, tensor_scale)
        return blocks.dequantize(recipe.source, saturate=True)
    if isinstance(plan, ScaledConversion):
        spans = recipe.spans(array.shape)
        scales = scales_for(extents_of(array, plan, spans), plan)
        elements = quantize_scaled(array, plan, scales, spans, seed)
        return dequantize_scaled(elements, scales, spans, recipe.back)
    return convert_at(convert_at(array, plan, seed, 0), recipe.back, None, 0)
