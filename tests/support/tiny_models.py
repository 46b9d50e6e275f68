"""A tiny random model of any family in transformers, made by shrinking its default settings."""

import copy
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

EXPERTS = 6  # no other size is 6, so a layer with that many outputs is a router
# The first of these classes that has a family builds it.
KINDS = {
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForSpeechSeq2Seq": modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModel": ("clip", "siglip", "vit", "dinov2", "deit", "beit", "wav2vec2"),
}
FAMILIES = {family: kind for kind, names in reversed(KINDS.items()) for family in names}
# Whether this one loads depends on which layers are quantized together. A description cannot say
# that, so the family stays unknown, and is refused.
del FAMILIES["unlimited_ocr"]

_VOCABULARY = 128
_SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?": _VOCABULARY,
    r"(num|n)_(hidden_|encoder_|decoder_)?layers?|(en|de)coder_layers|depth|num_blocks": 2,
    r"(num|n)_(local_|routed_)?experts|moe_num_experts": EXPERTS,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts|(num_|n_)shared_experts": 2,
    r"n_groups?|num_expert_group|topk_group|mamba_n_groups": 1,
    r"first_k_dense_replace|num_dense_layers": 1,
    r"\w*(heads|n_head)": 2,
    r"qk_(rope|nope)_head_dim": 16,
    r"\w*(head_dim|head_size|d_head)|d_kv|kv_channels|\w*(d_state|state_size)": 32,
    r"\w*(lora_rank|hidden_size_per_layer_input)": 32,
    r"\w*(intermediate_size|intermediate_dim|ffn_dim|ffn_hidden_size|mlp_dim)\w*|d_ff|dff": 128,
    r"n_inner|d_inner|dim_ff|mamba_d_ssm|feed_forward_size": 128,
    r"\w*(hidden_size|hidden_dim|embed_dim|embedding_size|embedding_dim|projection_dim)": 64,
    r"d_model|n_embd|dim|emb_dim|lru_width|word_embed_proj_dim|output_dim": 64,
    r"\w*max_position_embeddings|n_positions|max_seq_len": 256,
    r"\w*chunk_size": 8,
    r"base_channels|latent_channels|num_embeddings|encoder_hash_byte_group_vocab": 32,
    r"(projector_(in|out)put|vision_output|share_expert)_dim|hidden_size_global": 64,
}
_MLA = {"qk_head_dim": 32, "head_dim": 16}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 32}
_MUST_BE_SET = ("head_dim", "num_key_value_heads", "num_experts_per_tok", "moe_intermediate_size")
_MUST_BE_SET += ("n_routed_experts", "n_shared_experts", "vocab_size", "top_k_experts")
_DERIVED = ("per_layer_config", "out_features", "out_indices", "stage_names")  # from the layers
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 32}
_INDEXER |= {"indexer_budget": 8, "indexer_compress_ratio": 4}
_HYBRID = ["linear_attention", "hybrid", "linear_attention", "hybrid"]
_IMAGE_TOKENS = {"<image>": 99, "<|extra_200|>": 98, "<|visual token 000000|>": 97}
# What those rules get wrong, and the layers that default settings leave out. The keys are patterns
# for families. A setting is changed at each level of the configuration that has it.
_SPECIAL = {
    "qwen2_(5_)?(vl|omni_thinker)|paddleocr_vl|glm(46v|4v|_ocr|ga)": {"mrope_section": [6, 6, 4]},
    "glm4v_moe|hy_v4_vl": {"mrope_section": [4, 2, 2]},
    "ernie4_5_vl_moe": {"mrope_section": [6, 6, 4], "moe_intermediate_size": [64, 32]},
    "hunyuan_vl": {"mrope_section": [4, 4, 4, 4]},
    "codegen|gptj": {"rotary_dim": 8, "n_head": 4},
    "chameleon|emu3": {"vocabulary_map": _IMAGE_TOKENS},
    "cohere_compass.*": {"rope_parameters": {"full_attention": {"rope_theta": 1e4}}},
    "dbrx": {"attn_config": {"kv_n_heads": 1, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2": {"mlp_layer_types": ["dense", "sparse"]},
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 0},
    "florence2": {"embed_dim": [32] * 4, "depths": [1] * 4},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gemma4(_text)?": {"enable_moe_block": True, "num_experts": EXPERTS},
    "diffusion_gemma": {"num_experts": EXPERTS},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/7"},
    "granitemoeshared": {"shared_intermediate_size": 64},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1]},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "kolibri1_1": {"index_layers": None, "kv_source_layers": None, "index_num_heads": 1},
    "esm": {"pad_token_id": 1},
    "lfm2(_moe|_vl)?": {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
    "llama4.*": {"moe_layers": [1], "num_experts_per_tok": 1},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "mistral4": {"head_dim": 32},
    "mobilebert": {"true_hidden_size": 64, "intra_bottleneck_size": 64},
    "molmo[23]": {"vision_feature_layer": [1, 0]},
    "muse_spark": {"hidden_sizes": [32] * 4},
    "qwen4.*": _INDEXER,
    "reformer": {"is_decoder": True, "axial_pos_embds_dim": [32, 32]},
    "siglip": {"projection_size": 64},
    "step3p7": {"sliding_window": 8},
    "xmod": {"default_language": "en_XX"},
    "zamba2?": {
        "layers_block_type": _HYBRID,
        "num_hidden_layers": 4,
        "hybrid_layer_ids": [1, 3],
        "mamba_headdim": 64,
        "attention_hidden_size": 128,
        "attention_head_dim": 64,
    },
    "zaya": {"num_experts_per_tok": 1},
}
# Parts that published models have, and that default settings leave out.
_PARTS = {x: {"vision_config": {}, "audio_config": {}} for x in ("gemma4", "gemma4_unified")}
_IN_FP32 = ("ctrl", "fnet", "mra", "reformer", "xlstm")  # they mix FP32 into BF16, and then fail


def build(family):
    """The model, with every weight random. It raises if the family cannot be shrunk."""
    default = transformers.AutoConfig.for_model(family, **copy.deepcopy(_PARTS.get(family, {})))
    special = [x for names, x in _SPECIAL.items() if re.fullmatch(names, family)]
    settings = _shrunk(default.to_dict(), copy.deepcopy(special[0]) if special else {})
    config = type(default).from_dict(settings)
    make = getattr(transformers, FAMILIES[family]).from_config
    with torch.device("meta"):
        count = sum(x.numel() for x in make(copy.deepcopy(config)).parameters())
    if count > 12_000_000:
        raise ValueError(f"it still has {count:,} parameters")
    torch.manual_seed(0)
    model = make(config, dtype=torch.float32 if family in _IN_FP32 else torch.bfloat16).eval()
    for parameter in model.parameters():
        if parameter.ndim > 1 and parameter.is_floating_point():
            parameter.data.normal_(0, 0.08)  # some start as zeros, which would hide a layer
    return model


def run(model):
    """The logits for a few tokens, or the first output of a model that has no logits."""
    config, tokens = model.config, torch.arange(5, 13)[None]
    draw = torch.Generator().manual_seed(0)
    inputs = {"input_ids": tokens}
    if config.model_type in ("blip-2", "instructblip", "instructblipvideo"):
        model = _part_of(model, "language_model")
    elif model.main_input_name == "input_features":
        shape = (1, config.num_mel_bins, 2 * config.max_source_positions)
        inputs = {"input_features": torch.randn(shape, generator=draw).to(model.dtype)}
    elif model.main_input_name == "input_values":
        inputs = {"input_values": torch.randn(1, 800, generator=draw).to(model.dtype)}
    elif FAMILIES[config.model_type] == "AutoModel" or model.main_input_name == "pixel_values":
        side = getattr(config, "vision_config", config).image_size
        inputs["pixel_values"] = torch.randn(1, 3, side, side, generator=draw).to(model.dtype)
    if config.model_type == "idefics":
        side = config.vision_config.image_size
        inputs["pixel_values"] = torch.ones(1, 1, 3, side, side)
        inputs["image_attention_mask"] = torch.ones(1, 8, 1)
    elif config.model_type == "kosmos-2":
        model = _part_of(model, "text_model")
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    torch.manual_seed(0)
    with torch.no_grad():
        return model(**inputs, use_cache=False)[0]


def _part_of(model, name):
    """For a model that cannot run without a prompt that is laid out for an image."""
    for hook in list(model._forward_pre_hooks.values()):
        hook(model, ())  # it decompresses the weights, as a call of the whole would
    return getattr(model, name)


def _shrunk(settings, special):
    small = {
        key: _small(str(key), x, special) for key, x in settings.items() if key not in _DERIVED
    }
    if "mrope_section" in small or "mrope_interleaved" in small:
        pairs = int(16 * small.get("partial_rotary_factor", 1))
        small["mrope_section"] = [pairs * 3 // 8, pairs * 3 // 8, pairs - pairs * 3 // 8 * 2]
    if small.get("rope_type") == "default" and "mrope_section" in special:
        small["mrope_section"] = None
    if "qk_rope_head_dim" in small:
        small |= {key: size for key, size in _MLA.items() if small.get(key)}
    small |= _of_each_kind_of_layer(settings)
    wanted = _MAMBA | special
    return small | {key: wanted[key] for key in wanted if key in small or key in settings}


def _small(key, value, special):
    if isinstance(value, dict):
        return _shrunk(value, special)
    if type(value) is int and re.search(r"token_(id|index)$|_index$", key):
        return value if value < _VOCABULARY else _VOCABULARY - 1 - value % 50
    if (type(value) is int and value > 0) or (value is None and key in _MUST_BE_SET):
        return next((size for names, size in _SIZES.items() if re.fullmatch(names, key)), value)
    return value


def _of_each_kind_of_layer(settings):
    """Shortens the lists that have an entry for each layer, so that every kind of layer stays."""
    key = next((x for x in ("num_hidden_layers", "num_layers") if x in settings), None)
    lists = {
        name: value
        for name, value in settings.items()
        if isinstance(value, list) and key and len(value) == settings[key] > 2
    }
    if not lists:
        return {}
    rows = [str(row) for row in zip(*lists.values(), strict=True)]
    kept = sorted({rows.index(row) for row in rows})[:4]
    kept += [len(rows) - 1] * (len(kept) < 2)
    short = {name: [value[n] for n in kept] for name, value in lists.items()}
    if "intermediate_size" in short:
        short["intermediate_size"] = [128] * len(kept)
    return short | {key: len(kept)}
