"""What each runtime loads: which tensors, in which schemes.

The rules for transformers 5.27 are proved by `make families`. The others follow the source of
vLLM 0.36 (its models, and layers/quantization/) and of vllm_ascend/quantization/ at 182b75e.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilecast._support.arguments import alternatives, choose
from tilecast._support.floors import StrEnum, cached_property
from tilecast.checkpoint.layouts import compressed_tensors, msmodelslim, published, stacks
from tilecast.checkpoint.layouts.config import layer_count, model_dtype, ties_embeddings
from tilecast.checkpoint.layouts.families import HEAD, STORAGES, Family, Role, has_part, is_layer
from tilecast.checkpoint.layouts.layers import experts_of
from tilecast.checkpoint.layouts.scheme import Layout, Scheme
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.blocks import MXFP4, MXFP8_E4M3, NVFP4, BlockFormat
from tilecast.formats.catalog import BF16, E4M3, S4X2, S8
from tilecast.ops.blocks.blocking import cut
from tilecast.plans.recipe import Options, Recipe
from tilecast.plans.scaling import Scaling

_ASCEND_GROUP = 32  # it looks for another length only where compressed-tensors states none
# Parts of the names of layers that vLLM's language models build without their quantization.
_FLOAT_IN_VLLM = (
    *("indexer.wk", "weights_proj", "compressor", "eh_proj"),
    *("input_mix_weight_down", "input_mix_weight_up", "block_inject_weight"),
    *("pooler", "predictions", "classifier", "head", "lm_head.dense"),
)
# This option unpacks the weights as they are loaded. It also leaves activations unquantized.
_DEQUANTIZING = "quantization_config=CompressedTensorsConfig(dequantize=True)"
_NOT_LINEAR = {
    Role.CONV1D: "is a Conv1D layer, which no runtime loads quantized",
    Role.OTHER: "is not a plain linear layer",
    Role.UNKNOWN: "is not known to be a linear layer; if it is one, state that with --linear",
}


class Runtime(StrEnum):
    TRANSFORMERS = "transformers"
    VLLM = "vllm"
    VLLM_ASCEND = "vllm-ascend"


def get_runtime(name: object, layout: Layout) -> Runtime:
    if name is None:
        return Runtime(layout.runtimes[0])
    runtime = choose(name, {each.value: each for each in Runtime}, "runtime")
    if runtime not in layout.runtimes:
        raise ArgumentError(
            f"{runtime} does not load this target; {alternatives(layout.runtimes)} does"
        )
    return runtime


@dataclass(frozen=True)
class Loader:
    """One runtime, as it loads one model in one layout."""

    runtime: Runtime
    layout: Layout
    family: Family
    checkpoint: Checkpoint

    def usual(self, fmt: Format | BlockFormat) -> Options:
        """The default scaling. Scales get the model's type, as loaders round them to it."""
        schemes = [x for x in self.layout.schemes if x.written and x.format == fmt]
        if not schemes or isinstance(fmt, BlockFormat):
            return {}
        options: dict[str, Any] = {"scaling": schemes[0].written[0]}
        options["scale_format"] = model_dtype(self.checkpoint)
        return options | ({"block_size": _ASCEND_GROUP} if self._takes_only_experts(fmt) else {})

    def why_unfit(self, tensor: Tensor, fmt: Format | BlockFormat) -> str | None:
        """Why the runtime cannot load this tensor quantized, as the rest of a sentence."""
        if self.layout is published.GPT_OSS:
            is_fit = stacks.is_stack(tensor) and self.family.name == "gpt_oss"
            return None if is_fit else "is not a stack of gpt-oss experts, which this target holds"
        if stacks.looks_like_stack(tensor):
            return self._why_stack_stays(tensor)
        if (role := self.family.role_of(tensor)) in _NOT_LINEAR:
            return _NOT_LINEAR[role]
        if self.runtime is Runtime.TRANSFORMERS and has_part(tensor.name, self.family.misreads):
            return "is a layer that transformers would compute wrongly if it were quantized"
        if role is Role.SPARED and self._is_tied(tensor):
            return "is tied to the embedding, which the runtime uses in its place"
        if self._takes_only_experts(fmt) and not experts_of(tensor.name):
            return "is not an expert, and vllm-ascend takes int4 only for experts"
        return None if self.runtime is Runtime.TRANSFORMERS else self._why_vllm_keeps(tensor, role)

    def is_spared(self, tensor: Tensor) -> bool:
        """Whether it is quantized only if `include` has its exact name."""
        return self.family.role_of(tensor) is Role.SPARED or tensor.name in self._unlisted

    def why_float(self, tensors: Sequence[Tensor], fmt: Format | BlockFormat) -> str:
        """Why these tensors of one kind were not quantized, as the rest of a sentence."""
        first, *others = tensors
        if reason := self.why_unfit(first, fmt):
            return reason
        if first.name in self._unlisted:
            return "is in a shard that the index leaves out"
        if not self.is_spared(first):
            return "was not chosen"
        if others:
            return "is spared, unless --include has each exact name"
        return f"is spared by default; --include '*' --include {first.name} takes it"

    def objection(
        self, scheme: Scheme, recipe: Recipe, bits: int, chosen: Sequence[Tensor]
    ) -> str | None:
        """Why the runtime lacks this scheme or would misread it, and what it takes instead."""
        fmt, are_experts = scheme.format, [bool(experts_of(tensor.name)) for tensor in chosen]
        has_experts = any(are_experts)
        if self.runtime is Runtime.TRANSFORMERS:
            if stacks.has_split_experts(self.checkpoint) and not self._takes_split_experts:
                return (
                    "this model has a matrix for each expert, and transformers would load random "
                    "experts in their place; use --runtime vllm, or convert the original model"
                )
            if fmt == NVFP4 and has_experts and "merges_experts" in self.family.traits:
                return (
                    "transformers drops the tensor scales of NVFP4 experts, and then computes "
                    "wrongly; use --to mxfp4, or --runtime vllm"
                )
            if "drops_experts" in self.family.traits and (
                what := self._failure_of_experts(_storage_of(scheme), chosen)
                or self._failure_of_scales(recipe, chosen)
            ):
                return (
                    f"transformers cannot load {what}, and in {self.family.name} may go on with "
                    "random experts; use --to e4m3, or --runtime vllm"
                )
        elif self.runtime is Runtime.VLLM:
            if fmt == E4M3 and has_experts and (bits == 16 or recipe.scaling is Scaling.TENSOR):
                return (
                    "vLLM runs E4M3 experts only as e4m3:channel or e4m3:tile, with "
                    "--activation-bits 8"
                )
            if bits == 16 and (fmt == MXFP8_E4M3 or (fmt == MXFP4 and not all(are_experts))):
                return (
                    f"vLLM quantizes the activations of {fmt} layers whatever the model says; use "
                    f"--activation-bits {min(scheme.activation_bits)}"
                )
        elif self.layout is compressed_tensors.LAYOUT:
            is_w8a8 = fmt in (S8, E4M3) and recipe.scaling is Scaling.CHANNEL and bits == 8
            is_w4a16 = fmt == S4X2 and recipe.block_size == _ASCEND_GROUP
            if recipe.has_zero_points or not (is_w8a8 or is_w4a16):
                return (
                    "of compressed-tensors, vllm-ascend takes only int8:channel or e4m3:channel "
                    f"with 8-bit activations, and int4:group:block_size={_ASCEND_GROUP} for "
                    "experts, all without zero points; for MX formats use --target msmodelslim"
                )
        elif has_experts and bits == 16:
            return f"vllm-ascend has no {scheme.name} for experts; use --activation-bits 8"
        return None

    def load_failure(
        self, scheme: Scheme, recipe: Recipe, bits: int, chosen: Sequence[Tensor]
    ) -> str | None:
        """If the runtime will stop with an error on this valid model, what to do about it."""
        if self.runtime is not Runtime.TRANSFORMERS or self.layout is published.GPT_OSS:
            return None
        dtype, storage = model_dtype(self.checkpoint), _storage_of(scheme)
        of_experts = self._failure_of_experts(storage, chosen)
        of_experts = of_experts or self._failure_of_scales(recipe, chosen)
        what = self._failure(storage, chosen) or of_experts
        # Where even FP8 fails, the fault lies in loading, and unpacking early does not help.
        is_hopeless = "fails_to_unpack" in self.family.traits or self._failure("floats", chosen)
        if what and bits == 16 and not (of_experts or is_hopeless):
            what += f", unless you load it with {_DEQUANTIZING}"
        is_block = isinstance(scheme.format, BlockFormat)
        if not what and is_block and self.family.name and dtype != BF16:
            what = f"{scheme.format} in an {dtype} model, unless you load it with dtype='bfloat16'"
        if not what:
            return None
        advice = "It loads this model in none of the formats, so convert the output to bf16 for it"
        if not self._failure("floats", chosen):
            advice = "It does load --to e4m3"
        elif not self._failure("packed", chosen):
            advice = "It does load --to int8"
        elif not self._failure("mxfp4", chosen) and dtype == BF16:
            advice = "It does load --to mxfp4"
        return f"the output is valid, but transformers 5.27 stops with an error on {what}. {advice}"

    def row_step(self, scheme: Scheme, tensor: Tensor) -> int:
        """vllm-ascend pairs the scales of MX blocks, and pads an odd one only in some layers."""
        is_mx = self.runtime is Runtime.VLLM_ASCEND and isinstance(scheme.format, BlockFormat)
        return 64 if is_mx and (scheme.name == "W4A8_MXFP" or experts_of(tensor.name)) else 1

    def _failure(self, storage: str, chosen: Sequence[Tensor]) -> str | None:
        """What transformers fails on if the chosen weights are stored in this way."""
        family, kind = self.family, STORAGES[storage]
        for tensor in chosen:
            if has_part(tensor.name, family.fails.get(storage, ())):
                return f"{kind} in layers such as {tensor.name!r} of {family.name}"
        return self._failure_of_experts(storage, chosen)

    def _failure_of_experts(self, storage: str, chosen: Sequence[Tensor]) -> str | None:
        """To merge experts, transformers dequantizes them with simpler code than other layers."""
        family, kind = self.family, STORAGES[storage]
        if "merges_experts" not in family.traits:
            return None
        experts = {x.name for x in self.checkpoint.tensors if is_layer(x) and experts_of(x.name)}
        quantized = experts & {tensor.name for tensor in chosen}
        if experts and "fails_to_merge" in family.traits:
            return f"the experts of a quantized {family.name}"
        if quantized and storage == "integers":
            return f"experts of {kind}"
        if storage != "floats" and any(map(self._is_loaded, experts - quantized)):
            return f"experts that stay float beside {kind}"
        return None

    def _failure_of_scales(self, recipe: Recipe, chosen: Sequence[Tensor]) -> str | None:
        """As it merges experts, transformers takes no tiles, zero points or MXFP8 scales."""
        sides = [max(tensor.shape) for tensor in chosen if experts_of(tensor.name)]
        if not sides or "merges_experts" not in self.family.traits:
            return None
        has_tiles = recipe.scaling is Scaling.TILE and max(sides) > (recipe.block_size or 0)
        fails = has_tiles or recipe.has_zero_points or recipe.format == MXFP8_E4M3
        return f"experts in {recipe.spec}" if fails else None

    def _why_vllm_keeps(self, tensor: Tensor, role: Role) -> str | None:
        """vllm-ascend has vLLM's models, in which some layers cannot be quantized."""
        takes_head = self.layout is msmodelslim.LAYOUT and tensor.name.endswith(f"{HEAD}.weight")
        if (role is Role.SPARED and not takes_head) or has_part(tensor.name, _FLOAT_IN_VLLM):
            return f"is a layer that {self.runtime} loads only as floats"
        if has_part(tensor.name, self.family.encoders) and tensor.name not in self.family.stated:
            return (
                f"is outside the language model, where {self.runtime} loads many layers only as "
                "floats; state with --linear those that it takes"
            )
        return None

    def _why_stack_stays(self, tensor: Tensor) -> str | None:
        advice = "only tilecast's own layout, without --target, holds it quantized"
        if self.family.name == "gpt_oss":
            advice = "--to mxfp4 --target gpt-oss quantizes it, for transformers and vllm"
        elif stacks.is_stack(tensor) and self._takes_split_experts:
            return None
        elif stacks.is_stack(tensor) and stacks.vllm_takes_split(self.checkpoint):
            if self.runtime is not Runtime.TRANSFORMERS:
                return None
            advice = "--runtime vllm quantizes it"
        return f"is a stack of experts, which stays float for {self.runtime}; {advice}"

    @property
    def _takes_split_experts(self) -> bool:
        """Whether transformers loads a matrix for each expert, where the source has stacks."""
        return bool(self.family.traits & {"takes_split_experts", "needs_split_experts"})

    def _is_tied(self, head: Tensor) -> bool:
        """Many configurations omit the setting. A stored head then begins as the embedding does."""
        module = self.family.module_name(head.name.removesuffix(".weight"))
        if module not in (HEAD, *self.family.unstored):
            return False
        if (stated := ties_embeddings(self.checkpoint)) is not None or not self.family.name:
            return bool(stated)
        start = next(cut(head.shape, {}, 1024))
        return any(
            x.read(start).tobytes() == head.read(start).tobytes()
            for x in self.checkpoint.tensors
            if x.shape == head.shape and x.holds_weights and self.family.role_of(x) is Role.OTHER
        )

    def _is_loaded(self, name: str) -> bool:
        """transformers skips the layers that predict further tokens, which follow the last one."""
        count, number = layer_count(self.checkpoint), re.search(r"layers\.(\d+)\.", name)
        is_beyond = count is not None and number is not None and int(number[1]) >= count
        return not (is_beyond or has_part(name, ["mtp"]) or name in self._unlisted)

    def _takes_only_experts(self, fmt: Format | BlockFormat) -> bool:
        return self.runtime is Runtime.VLLM_ASCEND and fmt == S4X2

    @cached_property
    def _unlisted(self) -> set[str]:
        """Code that we do not know reads the shards that the index leaves out."""
        shards = [shard for shard in self.checkpoint.shards if not shard.is_listed]
        return {tensor.name for shard in shards for tensor in shard.tensors}


def _storage_of(scheme: Scheme) -> str:
    if scheme.fields["elements"].packing:
        return "mxfp4" if scheme.format == MXFP4 else "packed"
    return "integers" if scheme.format == S8 else "floats"
