"""transformers and compressed-tensors load what we write, and we read what they write."""

import pytest
from support import layouts
from support.checkpoints import stored
from support.layouts import LINEAR, LLAMA, save_model

import tilecast as tc

CT = "compressed-tensors"
torch = transformers = None


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    """They take seconds to import, which collecting the tests must not."""
    for name in ("torch", "transformers"):
        monkeypatch.setitem(globals(), name, pytest.importorskip(name))
    pytest.importorskip("compressed_tensors")


@pytest.fixture(autouse=True)
def one_thread(libraries):
    """torch's threads spin on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def load(folder):
    """The model after a forward pass, by which its weights are decompressed, and its logits."""
    model, notes = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(notes.values()), notes
    return model, model(torch.arange(1, 9)[None]).logits


def assert_weights_equal(model, folder):
    ours = tc.checkpoint.load(folder, "bf16")
    for name in ours:
        assert torch.equal(model.get_parameter(name), ours[name].to_torch()), name


@pytest.mark.parametrize(
    "fmt, activation_bits",
    [
        ("mxfp4", 16),
        ("mxfp4", 4),
        ("mxfp8", 16),
        ("mxfp8", 8),
        ("nvfp4", 16),
        ("e4m3", 16),
        ("e4m3", 8),
        ("e4m3:tensor", 16),
        ("e4m3:tile", 16),
        ("e4m3:tile", 8),
        ("int8", 16),
        ("int8", 8),
        ("int8:group:zero_point", 16),
        ("int4", 16),
        ("int4:channel", 16),
        ("int4:block_size=32:zero_point", 16),
    ],
)
def test_transformers_loads_our_weights(llama, tmp_path, fmt, activation_bits):
    new = tmp_path / "new"
    tc.checkpoint.convert(llama, new, fmt, target=CT, activation_bits=activation_bits)
    model, logits = load(new)
    assert_weights_equal(model, new)
    tc.checkpoint.convert(new, tmp_path / "back", "bf16")
    assert logits.isfinite().all()
    assert torch.equal(logits, load(tmp_path / "back")[1]) == (activation_bits == 16)


@pytest.mark.parametrize("kind", ["llama", "bert", "mixtral"])
def test_tied_heads_and_experts(tmp_path, kind):
    sizes = {key: x for key, x in LLAMA.items() if type(x) is int}
    config = transformers.AutoConfig.for_model(
        kind, **sizes, tie_word_embeddings=True, is_decoder=True
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "model")
    tc.checkpoint.convert(tmp_path / "model", tmp_path / "new", "mxfp4", target=CT)
    tc.checkpoint.convert(tmp_path / "new", tmp_path / "back", "bf16")
    assert torch.equal(load(tmp_path / "new")[1], load(tmp_path / "back")[1])


@pytest.mark.parametrize("include", ["*.q_proj", ["*", "lm_head"]])
def test_transformers_takes_a_head_and_a_part_of_a_fused_layer(llama, tmp_path, include):
    tc.checkpoint.convert(llama, new := tmp_path / "new", "int8", target=CT, include=include)
    assert_weights_equal(load(new)[0], new)


@pytest.mark.parametrize("fmt, bits", [("mxfp8", 8), ("mxfp4", 4)])
def test_the_preset_has_the_librarys_mx_scale_for_every_bf16_magnitude(tmp_path, fmt, bits):
    from compressed_tensors.quantization.utils.mxfp_utils import generate_mx_scales

    largest = torch.arange(0x0800, 0x7F00, dtype=torch.int16).view(torch.bfloat16)
    blocks = tc.asarray(largest[:, None].repeat(1, 32))
    tc.save(source := tmp_path / "in.safetensors", blocks, tensor="w")
    tc.checkpoint.convert(source, out := tmp_path / "out.safetensors", fmt, preset=CT)
    assert list(stored(out)["w.scales"][2]) == generate_mx_scales(largest, bits).tolist()


def test_transformers_refuses_our_own_layout(llama, tmp_path):
    tc.checkpoint.convert(llama, tmp_path / "own", "e4m3:channel")
    with pytest.raises(ValueError, match="quant_method"):
        load(tmp_path / "own")


def quantize_with_the_library(source, folder, scheme):
    """Rounds to nearest with its own scales, as llm-compressor does without calibration."""
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    config = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for name in LINEAR:
        layer = model.get_submodule(name.removesuffix(".weight"))
        arguments, w = layer.quantization_scheme.weights, layer.weight
        rows, columns = (*layer.weight_scale.shape, 1)[:2]
        groups = w.reshape(rows, len(w) // rows, columns, -1)
        overall = None
        if hasattr(layer, "weight_global_scale"):
            overall = layer.weight_global_scale.copy_(generate_gparam(w.min(), w.max()))
        found = calculate_qparams(groups.amin((1, 3)), groups.amax((1, 3)), arguments, overall)
        layer.weight_scale.copy_(found[0].reshape(layer.weight_scale.shape))
        if not arguments.symmetric:
            layer.weight_zero_point.copy_(found[1])
        if hasattr(layer, "input_scale"):
            layer.input_scale.fill_(0.1)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return folder


@pytest.mark.parametrize(
    "scheme, same",
    [
        ("MXFP4A16", "mxfp4"),
        ("MXFP8A16", "mxfp8"),
        ("NVFP4A16", None),
        ("FP8", "e4m3:tensor"),
        ("FP8_DYNAMIC", "e4m3"),
        ("FP8_BLOCK", "e4m3:tile"),
        ("W8A8", "int8"),
        ("W8A16", "int8:group"),
        ("W4A16", "int4"),
        ("W4A16_ASYM", "int4:zero_point"),
    ],
)
def test_we_read_what_the_library_wrote_and_its_preset_gives_the_same(
    llama, tmp_path, scheme, same
):
    theirs = quantize_with_the_library(llama, tmp_path / "theirs", scheme)
    model, _ = load(theirs)
    assert_weights_equal(model, theirs)
    if scheme == "NVFP4A16":  # it computes the scales in BF16
        [finding] = tc.checkpoint.explain(llama, theirs).findings
        assert (finding.recipe, finding.has_other_tensor_scales) == ("nvfp4", True)
        assert (finding.rerounding.rounding, finding.rerounding.mismatches) == ("rne", 0)
    else:
        tc.checkpoint.convert(llama, ours := tmp_path / "ours", same, target=CT, preset=CT)
        assert tc.checkpoint.verify(ours, theirs, include="*.weight")


def test_block_fp8_is_read_as_transformers_reads_it(tmp_path):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    arguments, [name] = layouts.block_fp8((256, 384))  # it takes whole tiles only
    keys = ("weight", "weight_scale_inv")
    parts = {key: tc.asarray(arguments["tensors"][f"up.{key}"]).to_torch() for key in keys}
    ours = tc.checkpoint.load(save_model(tmp_path / "model", **arguments))[name]
    assert torch.equal(Fp8Dequantize(None).convert(parts)["weight"], ours.to_torch())


def test_gpt_oss_is_read_as_transformers_reads_it(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    arguments, [name] = layouts.gpt_oss()
    parts = [torch.tensor(arguments["tensors"][f"{name}_{x}"]) for x in ("blocks", "scales")]
    ours = tc.checkpoint.load(save_model(tmp_path / "model", **arguments), "bf16")[name]
    assert torch.equal(convert_moe_packed_tensors(*parts), ours.to_torch())
