"""Modules that quantize, and putting them into a model's linear layers."""

import re
from typing import Any

from tilecast.checkpoint.selection import Patterns, choose_names
from tilecast.control import SpecialRounding, parse_rounding
from tilecast.engine.torch_executor import Tensor, torch
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import FormatLike
from tilecast.plans.recipe import needs_a_scale, parse_spec, usual_for_weights
from tilecast.plans.scaling import Scaling
from tilecast.torch.quantize import fake_quantize
from tilecast.torch.request import with_spec

nn = torch.nn

# In inference these modules use their layers' weights without calling the layers, unless the
# attribute that is named here is False.
_FUSED_PATHS = {
    nn.TransformerEncoderLayer: "activation_relu_or_gelu",
    nn.TransformerEncoder: "use_nested_tensor",
}
_OF_TRANSFORMERS = re.compile(r"Conv1D|\w*(Experts(Gemm)?|ExpertGLU)")
# The functions that multiply matrices, each with the place of its first factor.
_PRODUCTS = {
    "addmm": 1,
    **dict.fromkeys(("linear", "matmul", "mm", "bmm", "grouped_mm", "grouped_mm_fallback"), 0),
}


class FakeQuantize(nn.Module):  # type: ignore[name-defined, misc]
    """`fake_quantize` with these options, as a module. It has no parameters and no state.

    For stochastic rounding without a `seed`, each call draws one from torch's generator.
    """

    def __init__(self, format: FormatLike, **options: Any) -> None:
        super().__init__()
        self._format, self._options = format, options
        given = with_spec(options | {"format": format})
        is_stochastic = parse_rounding(given.get("rounding")) is SpecialRounding.STOCHASTIC
        self._draws_seeds = is_stochastic and given.get("seed") is None
        # So that bad options are refused here, and not in the middle of a run.
        self.forward(torch.empty((0,) * 8, dtype=torch.float32, device="meta"))

    def forward(self, x: Any) -> Any:
        options = self._options
        if self._draws_seeds:
            options = {**options, "seed": torch.randint((1 << 63) - 1, (), device=x.device)}
        return fake_quantize(x, self._format, **options)

    def extra_repr(self) -> str:
        return ", ".join([str(self._format), *(f"{x}={y}" for x, y in self._options.items())])


class FakeQuantizedLinear(nn.Linear):  # type: ignore[name-defined, misc]
    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight_quantizer(self.weight)
        return nn.functional.linear(self.input_quantizer(input), weight, self.bias)


class _QuantizingProducts(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
    """While it is active, each matrix product quantizes its input and its weights."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._layer, self.count = layer, 0

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "").strip("_")
        if (first := _PRODUCTS.get(name)) is not None:
            self.count += 1
            left, right = args[first : first + 2]
            if name == "linear":
                factors = self._layer.input_quantizer(left), self._weights(right)
            elif (
                name == "bmm" and right.shape[-1] == 1
            ):  # the weights times a column for each token
                factors = self._weights(left), self._layer.input_quantizer(right.mT).mT
            else:
                factors = self._layer.input_quantizer(left), self._weights(right.mT).mT
            args = (*args[:first], *factors, *args[first + 2 :])
        return function(*args, **kwargs or {})

    def _weights(self, weights: Tensor) -> Any:
        """Their last axes are outputs x inputs. Each expert gets scales of its own."""
        if weights.ndim == 2:
            return self._layer.weight_quantizer(weights)
        return torch.stack([self._weights(each) for each in weights])


class _QuantizedForward:
    """The `forward` of a layer from transformers, whose many ways to multiply all stay usable."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        kind = type(self._layer)
        with _QuantizingProducts(self._layer) as products:
            result = kind.forward(self._layer, *args, **kwargs)
        if not products.count and any(torch.is_tensor(x) and x.numel() for x in args[:1]):
            raise ArgumentError(
                f"{kind.__name__} multiplies in a way that cannot be quantized; exclude it, or "
                "load the model with experts_implementation='eager'"
            )
        return result


def quantize_linears(
    model: Any,
    weights: Any,
    activations: Any = None,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
) -> list[str]:
    """Makes a model's linear layers quantize in each call, and returns their names.

    They are its `nn.Linear` layers, and the `Conv1D` layers and fused experts of transformers.
    The model is changed in place. Its parameters, their names and their ties stay as they are.

    Args:
        weights, activations: A format, a `FakeQuantize`, or None to leave those values alone.
            A later call replaces both, and None for both gives the plain layers back. Integers,
            FP4 and FP6 get a scale unless a scaling is given: weights as in a checkpoint, and
            activations for each token.
        include, exclude: Patterns such as "*.mlp.*", for the name of a layer, of its weight or of
            a module that holds it.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    quantizers = {
        "weight_quantizer": _module(weights, True),
        "input_quantizer": _module(activations, False),
    }
    layers = _select(model, include, exclude)
    if weights is None and activations is None:
        layers = {name: layer for name, layer in layers.items() if _is_plain(layer)}
    elif others := [name for name, layer in layers.items() if not _is_plain(layer)]:
        raise ArgumentError(
            f"the layer {others[0]!r} cannot be quantized, since it or its owner computes in a way "
            "of its own; exclude such layers, and call fake_quantize in their code if you need to"
        )
    for layer in layers.values():
        if _is_quantized(layer):
            del layer.weight_quantizer, layer.input_quantizer
            if isinstance(layer, nn.Linear):
                layer.__class__ = nn.Linear
            else:
                del layer.forward
        if weights is not None or activations is not None:
            if isinstance(layer, nn.Linear):
                layer.__class__ = FakeQuantizedLinear
            else:
                layer.forward = _QuantizedForward(layer)
            for name, quantizer in quantizers.items():
                layer.add_module(name, quantizer)
    _leave_fused_paths(model)
    return list(layers)


def _leave_fused_paths(model: Any) -> None:
    for owner in model.modules():
        for kind, switch in _FUSED_PATHS.items():
            if isinstance(owner, kind) and FakeQuantizedLinear in map(type, owner.modules()):
                setattr(owner, switch, False)


def _module(quantizer: Any, is_for_weights: bool) -> Any:
    if quantizer is None:
        return nn.Identity()
    if isinstance(quantizer, FakeQuantize):
        format, options = quantizer._format, quantizer._options
    elif isinstance(quantizer, nn.Module):
        return quantizer
    else:
        format, options, quantizer = quantizer, {}, None
    fmt, own = parse_spec(format)
    if needs_a_scale(fmt) and (options | own).get("scaling") is None:
        scaling = usual_for_weights(fmt)["scaling"] if is_for_weights else Scaling.TOKEN
        return FakeQuantize(format, **options | {"scaling": scaling.value})
    return FakeQuantize(format, **options) if quantizer is None else quantizer


def _select(model: Any, include: Patterns, exclude: Patterns) -> dict[str, Any]:
    linears = {name: x for name, x in model.named_modules() if _is_linear(x)}
    if not linears:
        raise ArgumentError(f"the model, a {type(model).__name__}, has no torch.nn.Linear layer")
    layer_of = {f"{name}.weight": name for name in linears}
    names = [layer_of[x] for x in choose_names(list(layer_of), include, exclude, "linear layer")]
    if not names:
        raise ArgumentError("no linear layer is left to quantize")
    return {name: linears[name] for name in names}


def _is_linear(layer: Any) -> bool:
    """transformers' kinds are told by their names, so that it need not be installed."""
    kind = type(layer).__name__
    if isinstance(layer, nn.Linear):
        return True
    has_matrices = any(weights.ndim > 1 for weights in layer.parameters(recurse=False))
    holds_layers = any(isinstance(inner, nn.Linear) for inner in layer.modules())
    return has_matrices and not holds_layers and bool(_OF_TRANSFORMERS.fullmatch(kind))


def _is_quantized(layer: Any) -> bool:
    forward = vars(layer).get("forward")
    return type(layer) is FakeQuantizedLinear or isinstance(forward, _QuantizedForward)


def _is_plain(layer: Any) -> bool:
    """False for a subclass, such as the `out_proj` that `nn.MultiheadAttention` never calls."""
    if "forward" in vars(layer):
        return isinstance(layer.forward, _QuantizedForward)
    return type(layer) in (nn.Linear, FakeQuantizedLinear) or not isinstance(layer, nn.Linear)
