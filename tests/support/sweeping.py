"""Converting a tiny model, and judging the result by what transformers makes of it."""

import re
import shutil
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from compressed_tensors.quantization import disable_quantization
from safetensors.torch import load_file, save_file

import tilecast as tc
from support.tiny_models import EXPERTS, FAMILIES, run
from tilecast.checkpoint.layouts.compressed_tensors import LAYOUT
from tilecast.checkpoint.layouts.families import family_of
from tilecast.checkpoint.layouts.opening import open_model
from tilecast.checkpoint.layouts.runtimes import Loader, Runtime
from tilecast.formats.catalog import S8

FORMATS = ("e4m3", "int8", "mxfp4")
FINE = ("loads", "refused", "announced")
BAD_ADVICE = "dequantize=True does not help, though we said so"
_ERROR_OF_ACTIVATIONS = 0.25  # as a share of the norm of a token's logits


def load(family, folder, **options):
    """The model after a forward pass, which decompresses it, its output, and the loader's notes."""
    model, notes = getattr(transformers, FAMILIES[family]).from_pretrained(
        folder, output_loading_info=True, **options
    )
    for config in (model.config, model.config.get_text_config()):
        config._is_quantized = True  # Mamba's layers then add in another order, as floats too
    return model, run(model), {key: sorted(x)[:2] for key, x in notes.items() if x}


def cases(folder):
    """The label and the options of each conversion. The exclusions differ between the formats."""
    names = [name for name, x in load_file(folder / "model.safetensors").items() if x.ndim > 1]
    layers = {name: re.search(r"\.(\d+)\.", name) for name in names}
    even = [name for name, layer in layers.items() if layer and int(layer[1]) % 2 == 0]
    odd = [name for name in names if name not in even]
    parts = [x for x in ("*vis*", "*experts*") if any(x.strip("*") in name for name in names)]
    for fmt, exclude in zip(FORMATS, (even, odd, parts or even), strict=True):
        yield fmt, {"format": fmt}
        yield f"{fmt} with an exclusion", {"format": fmt, "exclude": exclude}
    yield "int8 with 8-bit activations", {"format": "int8", "activation_bits": 8}
    if names := spared(folder):
        yield "int8 with heads and routers", {"format": "int8", "include": ["*", *names]}


def spared(folder):
    """The weights that tilecast offers to quantize if they are named."""
    model = open_model(folder)
    loader = Loader(Runtime.TRANSFORMERS, LAYOUT, family_of(model), model)
    return [x.name for x in model.tensors if loader.is_spared(x) and not loader.why_unfit(x, S8)]


def save(model, folder):
    """As published models are stored, and also as the model holds its experts, if that differs."""
    model.save_pretrained(folder / "model")
    stacks = {name for name in model.state_dict() if name.endswith("experts.gate_up_proj")}
    if stacks and not any(
        "experts.gate_up_proj" in x for x in load_file(folder / "model/model.safetensors")
    ):
        model.save_pretrained(folder / "stacked", save_original_format=False)


def outcomes(family, folder):
    """Of every case, for a model that was saved to the folder."""
    model = folder / "model"
    found = {label: outcome(family, model, **options) for label, options in cases(model)}
    if (folder / "stacked").exists():
        found["e4m3 from stacked experts"] = outcome(family, folder / "stacked", "e4m3")
    for label, (kind, why) in found.items():
        advice = re.search(r"It does load --to (\w+)", why)
        # After an exclusion, the advice holds only for the same exclusion.
        is_advised = kind == "announced" and advice and "exclusion" not in label
        if is_advised and found[advice[1]][0] != "loads":
            found[label] = "wrong", f"{advice[1]} does not load, though we said so"
    return found


def outcome(family, folder, format, **options):
    """One of FINE, or else "fails" or "wrong", and the details."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        new, back = Path(scratch, "new"), Path(scratch, "back")
        try:
            done = tc.checkpoint.convert(
                folder, new, format, target="compressed-tensors", **options
            )
        except tc.ArgumentError as error:
            return "refused", str(error)
        verdict = "loads", ""
        try:
            model, logits, notes = load(family, new)
        except Exception as error:
            if not done.load_failure:
                return "fails", f"{error!r:.200}"
            verdict = "announced", f"{done.load_failure}: {error!r:.200}"
            if "dequantize=True" not in done.load_failure:
                return verdict
            try:
                as_floats = transformers.CompressedTensorsConfig(dequantize=True)
                model, logits, notes = load(family, new, quantization_config=as_floats)
            except Exception as second:
                return "wrong", f"{BAD_ADVICE}: {second!r:.200}"
        else:
            if done.load_failure:
                return "wrong", "it loads, though we said that it would fail"
        if notes:
            return "wrong", str(notes)
        stored = load_file(new / "model.safetensors")
        routers = [x for x in done.converted if len(stored.get(f"{x}_scale", ())) == EXPERTS]
        if routers and "include" not in options:
            return "wrong", f"the router {routers[0]} is quantized"
        back.mkdir()
        shutil.copy(folder / "config.json", back)
        floats = [x for x in done.copied if x in stored and stored[x].dtype != model.dtype]
        dtype = "fp32" if model.dtype == torch.float32 else "bf16"
        tc.checkpoint.convert(new, back / "model.safetensors", dtype, exclude=floats)
        problem = _difference(family, folder, back, model, logits, done)
        return ("wrong", problem) if problem else verdict


def _difference(family, folder, back, model, logits, done):
    source, ours = (load_file(x / "model.safetensors") for x in (folder, back))
    save_file(ours := _stacked(ours, source), back / "model.safetensors", {"format": "pt"})
    for name, before in source.items():
        if (ours[name].float() - before.float()).norm() > 0.2 * before.float().norm():
            return f"{name} is far from the original"
    expected, expected_logits, _ = load(family, back)
    # The tokens do not reach every layer, such as those of a vision tower.
    held = model.state_dict()
    for name, weights in expected.state_dict().items():
        if name in held and not torch.equal(held[name].bfloat16(), weights.bfloat16()):
            return f"{name} differs"
    if done.activation_bits < 16:
        # The median over the tokens, since a small change can send one token to other experts.
        change = (logits.float() - expected_logits.float()).norm(dim=-1)
        error = (change / expected_logits.float().norm(dim=-1)).nanmedian()
        if not (logits.isfinite().all() and error < _ERROR_OF_ACTIVATIONS):
            return f"quantized activations change the logits by {error:.0%}"
        model.apply(disable_quantization)  # of activations; the weights are rounded already
        logits = run(model)
    return None if torch.equal(logits, expected_logits) else "the logits differ"


def _stacked(ours, source):
    """Our tensors, with the experts stacked again where the source has stacks."""
    for name in source.keys() - ours.keys():
        module, _, word = name.rpartition(".")
        kinds = ("gate_proj", "up_proj") if word == "gate_up_proj" else (word,)
        experts = range(len(source[name]))
        matrices = [[ours.pop(f"{module}.{n}.{kind}.weight") for kind in kinds] for n in experts]
        stack = torch.stack([torch.cat(halves) for halves in matrices])
        ours[name] = stack if stack.shape == source[name].shape else stack.mT.contiguous()
    return ours
