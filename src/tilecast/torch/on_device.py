"""A round trip by the torch executor. It chains the same kernels as `ops/`, on tensors of codes."""

import math

from tilecast.engine.torch_executor import WORDS, Tensor, run_on_tensors, torch
from tilecast.formats import Format
from tilecast.formats.blocks import Family
from tilecast.formats.catalog import FP32
from tilecast.formats.dtypes import format_of_dtype
from tilecast.kernels import scaled
from tilecast.kernels.blocks import nvfp4
from tilecast.kernels.blocks.common import dequantize_kernel
from tilecast.kernels.blocks.quantize import block_kernel, spans_of
from tilecast.kernels.convert import conversion_kernel
from tilecast.ops.arithmetic import DIVIDE
from tilecast.ops.blocks.tensor_scale import HIGHEST_SCALE, LARGEST_PRODUCT, LOWEST_SCALE
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.conversion import resolve_conversion
from tilecast.plans.scaling import ScaledConversion
from tilecast.torch.request import Request


class Groups:
    """Views of a tensor in which each group's scale broadcasts over its elements.

    `spans` says how many neighbours along each axis form a group. An axis with several groups is
    split in two, and a short group is filled up with zeros. `finer` has the sizes of subgroups,
    the largest first, and adds one more axis for each.
    """

    def __init__(
        self, shape: tuple[int, ...], spans: tuple[int, ...], finer: tuple[int, ...] = ()
    ) -> None:
        self._shape = shape
        self._cuts: dict[int, tuple[int, ...]] = {}
        self._within: list[int] = []  # the axes of a split tensor that run through a group
        place = 0
        for axis, (length, span) in enumerate(zip(shape, spans, strict=True)):
            if span > 1 and (finer or span < length):
                levels = zip((span, *finer), (*finer, 1), strict=True)
                self._cuts[axis] = tuple(outer // inner for outer, inner in levels)
                self._within += range(place + 1, place + 2 + len(finer))
                place += 1 + len(finer)
            elif span > 1:
                self._within.append(place)
            place += 1

    def split(self, words: Tensor) -> Tensor:
        for axis, lengths in reversed(self._cuts.items()):
            span = math.prod(lengths)
            count = (words.shape[axis] + span - 1) // span
            if missing := count * span - words.shape[axis]:
                after = (0, 0) * (words.ndim - 1 - axis)
                words = torch.nn.functional.pad(words, (*after, 0, missing))
            words = words.unflatten(axis, (count, *lengths))
        return words

    def largest(self, words: Tensor, level: int = 0) -> Tensor:
        """The maximum of each group in a split tensor, or from level 1 on of each subgroup."""
        return words.amax(self._within[level:], keepdim=True) if self._within else words

    def join(self, words: Tensor) -> Tensor:
        for axis, lengths in self._cuts.items():
            words = words.flatten(axis, axis + len(lengths)).narrow(axis, 0, self._shape[axis])
        return words


def round_trip(x: Tensor, request: Request, seed: Tensor, tensor_scale: Tensor) -> Tensor:
    if x.numel() == 0:
        return x.new_empty(x.shape)
    codes, plan = x.contiguous().view(WORDS[request.source.bits]), request.plan
    if isinstance(plan, BlockConversion):
        codes = _through_blocks(codes, request, plan, seed, tensor_scale)
    elif isinstance(plan, ScaledConversion):
        codes = _through_scales(codes, request, plan, seed)
    else:
        random = _random(codes, seed, Groups((), ()))
        (elements,) = run_on_tensors(conversion_kernel(plan), codes, *random)
        (codes,) = run_on_tensors(conversion_kernel(request.back), elements)
    return codes.contiguous().view(x.dtype)


def _through_scales(
    codes: Tensor, request: Request, plan: ScaledConversion, seed: Tensor
) -> Tensor:
    groups = Groups(codes.shape, request.recipe.spans(codes.shape))
    random = _random(codes, seed, groups)
    codes = groups.split(_converted(codes, request.source, plan.source))
    sides = run_on_tensors(scaled.extents_kernel(plan.source, plan.zero_point, 1), codes)
    scales = run_on_tensors(scaled.scale_kernel(plan), *map(groups.largest, sides))
    (elements,) = run_on_tensors(scaled.element_kernel(plan, 1), codes, *scales, *random)
    kernel = scaled.value_kernel(request.back, plan.zero_point, 1)
    return groups.join(*run_on_tensors(kernel, elements, *scales))


def _through_blocks(
    codes: Tensor, request: Request, plan: BlockConversion, seed: Tensor, given_scale: Tensor
) -> Tensor:
    fmt, spans = plan.format, spans_of(plan.format, plan.block_size)
    groups = Groups(codes.shape, request.recipe.spans(codes.shape), spans[1:])
    random = _random(codes, seed, groups)
    codes = groups.split(_converted(codes, request.source, plan.source))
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
    kernel = dequantize_kernel(fmt, request.back, (1,) * len(spans))
    return groups.join(*run_on_tensors(kernel, elements, *scales))


def _tensor_scale(codes: Tensor, plan: BlockConversion) -> Tensor:
    """NVFP4's tensor scale, computed as in `ops/blocks/tensor_scale.py`."""
    (finite,) = run_on_tensors(scaled.extents_kernel(plan.source, False, 1), codes)
    largest = _converted(finite.amax(), plan.source, FP32)
    divide = DIVIDE.prepare(FP32, None, "rne", False).kernel
    (scale,) = run_on_tensors(divide, largest, largest.new_full((), LARGEST_PRODUCT))
    return scale.clamp_min(LOWEST_SCALE)


def _given(tensor_scale: Tensor, codes: Tensor) -> Tensor:
    """A scale that is out of range becomes NaN, since refusing it would need a copy to the host."""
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
