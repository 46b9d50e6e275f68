"""A round trip by the torch executor. It chains the same kernels as `ops/`, on tensors of codes."""

from tilecast.engine.torch_executor import WORDS, Tensor, run_on_tensors, torch
from tilecast.formats import Format
from tilecast.formats.blocks import Family
from tilecast.formats.catalog import FP32
from tilecast.formats.dtypes import format_of_dtype
from tilecast.kernels import scaled
from tilecast.kernels.blocks import nvfp4
from tilecast.kernels.blocks.dequantize import dequantize_kernel
from tilecast.kernels.blocks.quantize import block_kernel, spans_of
from tilecast.kernels.convert import conversion_kernel
from tilecast.ops.arithmetic import DIVIDE
from tilecast.ops.blocks.tensor_scale import HIGHEST_SCALE, LARGEST_PRODUCT, LOWEST_SCALE
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.conversion import resolve_conversion
from tilecast.plans.scaling import ScaledConversion
from tilecast.torch.groups import Groups
from tilecast.torch.recipe import Recipe


def round_trip(x: Tensor, recipe: Recipe, seed: Tensor, tensor_scale: Tensor) -> Tensor:
    if x.numel() == 0:
        return x.new_empty(x.shape)
    codes, plan = x.contiguous().view(WORDS[recipe.source.bits]), recipe.plan
    if isinstance(plan, BlockConversion):
        codes = _through_blocks(codes, recipe, plan, seed, tensor_scale)
    elif isinstance(plan, ScaledConversion):
        codes = _through_scales(codes, recipe, plan, seed)
    else:
        random = _random(codes, seed, Groups((), ()))
        (elements,) = run_on_tensors(conversion_kernel(plan), codes, *random)
        (codes,) = run_on_tensors(conversion_kernel(recipe.back), elements)
    return codes.contiguous().view(x.dtype)


def _through_scales(codes: Tensor, recipe: Recipe, plan: ScaledConversion, seed: Tensor) -> Tensor:
    groups = Groups(codes.shape, recipe.spans(codes.shape))
    random = _random(codes, seed, groups)
    codes = groups.split(_converted(codes, recipe.source, plan.source))
    sides = run_on_tensors(scaled.extents_kernel(plan.source, plan.zero_point, 1), codes)
    scales = run_on_tensors(scaled.scale_kernel(plan), *map(groups.largest, sides))
    (elements,) = run_on_tensors(scaled.element_kernel(plan, 1), codes, *scales, *random)
    kernel = scaled.value_kernel(recipe.back, plan.zero_point, 1)
    return groups.join(*run_on_tensors(kernel, elements, *scales))


def _through_blocks(
    codes: Tensor, recipe: Recipe, plan: BlockConversion, seed: Tensor, given_scale: Tensor
) -> Tensor:
    fmt, spans = plan.format, spans_of(plan.format, plan.block_size)
    groups = Groups(codes.shape, recipe.spans(codes.shape), spans[1:])
    random = _random(codes, seed, groups)
    codes = groups.split(_converted(codes, recipe.source, plan.source))
    magnitudes = codes & ((1 << plan.source.sign_bit) - 1)
    maxima = [groups.largest(magnitudes, level) for level in range(len(spans))]
    if fmt.family is Family.NVFP4:
        tensor_scale = (
            _tensor_scale(codes, plan) if given_scale is None else _given(given_scale, codes)
        )
        scale, multiplier = run_on_tensors(nvfp4.scale_kernel(plan), *maxima, tensor_scale)
        (elements,) = run_on_tensors(nvfp4.element_kernel(plan, False), codes, multiplier, *random)
        scales = [scale, tensor_scale]
    else:
        elements, *scales = run_on_tensors(block_kernel(plan, False), codes, *maxima, *random)
    kernel = dequantize_kernel(fmt, recipe.back, (1,) * len(spans))
    return groups.join(*run_on_tensors(kernel, elements, *scales))


def _tensor_scale(codes: Tensor, plan: BlockConversion) -> Tensor:
    """As `ops/blocks/tensor_scale.py` finds it."""
    (finite,) = run_on_tensors(scaled.extents_kernel(plan.source, False, 1), codes)
    largest = _converted(finite.amax(), plan.source, FP32)
    divide = DIVIDE.prepare(FP32, None, "rne", False).kernel
    (scale,) = run_on_tensors(divide, largest, largest.new_full((), LARGEST_PRODUCT))
    return scale.clamp_min(LOWEST_SCALE)


def _given(tensor_scale: Tensor, codes: Tensor) -> Tensor:
    """One out of range becomes NaN, as all values then do. To refuse it would need the host."""
    fmt = format_of_dtype(tensor_scale.dtype)
    words = tensor_scale.to(codes.device).reshape(()).view(WORDS[fmt.bits])
    scale = _converted(words, fmt, FP32)
    return scale.masked_fill((scale < LOWEST_SCALE) | (scale > HIGHEST_SCALE), FP32.canonical_nan)


def _converted(codes: Tensor, source: Format, destination: Format) -> Tensor:
    if source == destination:
        return codes
    return run_on_tensors(conversion_kernel(resolve_conversion(source, destination)), codes)[0]


def _random(codes: Tensor, seed: Tensor, groups: Groups) -> list[Tensor]:
    """What a kernel takes for stochastic rounding: the seed, and each element's index."""
    if seed is None:
        return []
    index = torch.arange(codes.numel(), device=codes.device).view(codes.shape)
    return [seed.to(codes.device).reshape(()), groups.split(index)]
