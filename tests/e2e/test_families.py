"""The tiny models of families.py, with random weights, against transformers."""

import json

import numpy as np
import pytest
from backend_checks import check_family
from families import (
    CONFIGS,
    DISTINCT,
    LIMIT,
    LONGROPE,
    SAVED_CONFIGS,
    golden_error,
    random_tensors,
    write_model,
)
from hand_made import VOCABULARY, write_folder, write_gguf

CPU = ("--backend", "cpu")
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 8.0}
YARN |= {"rope.scaling.original_context_length": 64}
SCALES = {"attention.scale": 1 / 16, "embedding_scale": 12.0, "residual_scale": 0.22}
SCALES |= {"logit_scale": 6.0}
PHI4 = {"rope.dimension_count": 48, "attention.sliding_window": 262144}
# The architecture and the further keys that llama.cpp's converter writes for each case.
CONVERTED = {
    "qwen2": ("qwen2", {}),
    "mistral": ("llama", {"attention.key_length": 32}),
    "ministral3": (
        "mistral3",
        YARN
        | {"attention.key_length": 32, "attention.temperature_scale": 0.1}
        | {"rope.scaling.yarn_log_multiplier": 1.0, "rope.scaling.original_context_length": 16},
    ),
    "granite": ("granite", SCALES),
    "granite-shared": (
        "granitemoe",
        SCALES
        | {"expert_count": 5, "expert_used_count": 2, "expert_shared_feed_forward_length": 64},
    ),
    "smollm3": ("smollm3", {}),
    "smollm3-yarn": ("smollm3", YARN | {"attention.rope_pattern": [0, 1]}),
    "phi3": ("phi3", {"attention.sliding_window": 11}),
    "phi4-long": (
        "phi3",
        PHI4 | {"rope.scaling.original_context_length": 16, "rope.scaling.attn_factor": 1.5},
    ),
    "phi4-short": (
        "phi3",
        PHI4 | {"rope.scaling.original_context_length": 64, "rope.scaling.attn_factor": 1.5**0.5},
    ),
}
KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
}
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "o_proj": "output",
    "self_attn.": "attn_",
    "block_sparse_moe.router.layer": "ffn_gate_inp",
    "block_sparse_moe.input_linear": "ffn_{}_exps",
    "block_sparse_moe.output_linear": "ffn_down_exps",
    "shared_mlp.input_linear": "ffn_{}_shexp",
    "shared_mlp.output_linear": "ffn_down_shexp",
    "gate_up": "up",
    "mlp.": "ffn_",
    "_proj": "",
}


def as_gguf(path, case):
    config, (architecture, keys) = CONFIGS[case], CONVERTED[case]
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    tensors = {}
    for name, values in random_tensors(config).items():
        for own, converted in NAMES.items():
            name = name.replace(own, converted)
        if (count := heads.get(name.split(".")[-2])) and architecture != "qwen2":
            pairs = values.reshape(count, 2, -1, *values.shape[1:])
            values = pairs.swapaxes(1, 2).reshape(values.shape)
        if "{}" in name:
            tensors[name.format("gate")], tensors[name.format("up")] = np.split(values, 2, axis=-2)
        else:
            tensors[name] = values
    for length in ("short", "long") if case.startswith("phi4") else ():
        tensors[f"rope_factors_{length}.weight"] = np.float32(LONGROPE[f"{length}_factor"])
    keys = keys | {key: config[own] for key, own in KEYS.items()} | {"vocab_size": VOCABULARY}
    return write_gguf(path, architecture, keys, tensors)


@pytest.mark.parametrize("case", CONFIGS)
def test_logits_match_transformers(sparkinfer, tmp_path, case):
    check_family(sparkinfer, tmp_path, case, *CPU)


@pytest.mark.parametrize("case", CONFIGS)
def test_a_config_as_transformers_saves_it(sparkinfer, tmp_path, case):
    config = json.loads(SAVED_CONFIGS.read_text())[case]
    model = write_folder(tmp_path / "model", config, random_tensors(CONFIGS[case]))
    assert golden_error(sparkinfer, model, case) < LIMIT


@pytest.mark.parametrize("case", CONVERTED)
def test_a_gguf_matches_transformers(sparkinfer, tmp_path, case):
    assert golden_error(sparkinfer, as_gguf(tmp_path / "model.gguf", case), case) < LIMIT


@pytest.mark.parametrize(
    "case, split",
    [(case, "layers") for case in DISTINCT]
    + [(case, "tensor") for case in DISTINCT if not case.startswith("nemotron")],
)
def test_a_split_matches_transformers(sparkinfer, tmp_path, case, split):
    check_family(sparkinfer, tmp_path, case, *CPU, "--device", "0,0", "--split", split)


def test_granites_experts_under_transformers_own_names(sparkinfer, tmp_path):
    tensors = {
        name.replace("input_linear.weight", "experts.gate_up_proj")
        .replace("output_linear.weight", "experts.down_proj")
        .replace("router.layer", "router"): values
        for name, values in random_tensors(CONFIGS["granite-routed"]).items()
    }
    model = write_folder(tmp_path / "model", CONFIGS["granite-routed"], tensors)
    assert golden_error(sparkinfer, model, "granite-routed") < LIMIT


def test_the_text_of_a_ministral_with_a_vision_tower(sparkinfer, tmp_path):
    config = {"architectures": ["Mistral3ForConditionalGeneration"], "image_token_index": 10}
    config |= {"text_config": CONFIGS["ministral3"], "vision_config": {"patch_size": 14}}
    config |= {"projector_hidden_act": "gelu", "spatial_merge_size": 2, "vision_feature_layer": -1}
    own = random_tensors(CONFIGS["ministral3"])
    tensors = {f"language_model.{name}": values for name, values in own.items()}
    tensors["multi_modal_projector.norm.weight"] = np.ones(4, np.float32)
    model = write_folder(tmp_path / "model", config, tensors)
    assert golden_error(sparkinfer, model, "ministral3") < LIMIT


@pytest.mark.parametrize(
    "case, changed, words",
    [
        ("granite4", {"layer_types": ["attention", "mamba"]}, "'mamba' in 'layer_types'"),
        ("granite4", {"position_embedding_type": "alibi"}, "'alibi'"),
        ("granite", {"residual_multiplier": 0}, "'residual_multiplier' is 0"),
        ("granite", {"residual_multiplier": 1e-30}, "'residual_multiplier' is out of range"),
        ("granite-routed", {"hidden_act": "gelu"}, "'hidden_act' is not supported"),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 8}}, "'dual_chunk_attention"),
        ("smollm3", {"no_rope_layers": [1]}, "'no_rope_layers' has 1 entries"),
        ("phi3", {"hidden_act": "gelu"}, "'hidden_act' is not supported"),
        ("phi4-long", {"rope_scaling": LONGROPE | {"long_factor": [1]}}, "long_factor' has 1"),
        ("phi4-long", {"rope_scaling": LONGROPE | {"long_mscale": 2}}, "long_mscale' is not"),
    ],
)
def test_a_bad_setting_is_named(sparkinfer, tmp_path, case, changed, words):
    model = write_model(tmp_path / "model", case, changed)
    assert words in sparkinfer("info", model, *CPU, status=1).stderr
