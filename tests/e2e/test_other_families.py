"""Gemma 4, gpt-oss, LFM2, Nemotron-H and GLM with random weights, against transformers.

test_families.py runs their folders, whole and split. This has their other forms and their faults.
"""

import re

import numpy as np
import pytest
from backend_checks import info_of
from families import GOLDEN, LIMIT, golden_error, write_model
from hand_made import VOCABULARY, logits, write_folder, write_gguf
from other_families import CONFIGS, EXPERTS, WIDTH, in_mxfp4, random_tensors

CPU = ("--backend", "cpu")
KV_HEADS, EPSILON = "attention.head_count_kv", "attention.layer_norm_rms_epsilon"
COMMON = {"context_length": 512, "embedding_length": WIDTH, "vocab_size": VOCABULARY}
COMMON |= {"attention.head_count": 4, KV_HEADS: 2, EPSILON: 1e-3, "rope.freq_base": 500.0}
ROUTED = {"expert_count": EXPERTS, "expert_used_count": 2, "expert_feed_forward_length": 64}
SIGMOID = ROUTED | {"expert_weights_norm": True, "expert_weights_scale": 1.5}
SIGMOID |= {"expert_group_count": 1, "expert_group_used_count": 1, "expert_shared_count": 1}
LFM = {KV_HEADS: [0, 2, 0], "shortconv.l_cache": 3}
MAMBA = {"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2, "ssm.inner_size": 128}
MAMBA |= {"ssm.time_step_rank": 8, "attention.key_length": 32, "rope.scaling.finetuned": False}
MAMBA |= {EPSILON: None, "rope.freq_base": None, "attention.layer_norm_epsilon": 1e-3}


def gemma_keys(layers, head):
    return {
        "rope.freq_base_swa": 50.0,
        "final_logit_softcapping": 3.0,
        "attention.sliding_window": 11,
        "attention.sliding_window_pattern": [1, 0] * (layers // 2),
        **dict.fromkeys(["attention.key_length", "rope.dimension_count"], head),
        **dict.fromkeys(["attention.key_length_swa", "rope.dimension_count_swa"], 32),
    }


# The architecture and the further keys that llama.cpp's converter writes for each case.
CONVERTED = {
    "gemma4": (
        "gemma4",
        gemma_keys(6, 64)
        | {"attention.shared_kv_layers": 2, "embedding_length_per_layer_input": 32},
    ),
    "gemma4-routed": ("gemma4", gemma_keys(2, 512) | ROUTED | {KV_HEADS: [2, 1]}),
    "gpt-oss": (
        "gpt-oss",
        ROUTED
        | {"expert_feed_forward_length": 192, "attention.key_length": 64}
        | {"attention.sliding_window": 11, "rope.scaling.type": "yarn"}
        | {"rope.scaling.factor": 8.0, "rope.scaling.original_context_length": 64},
    ),
    "lfm2": ("lfm2", LFM),
    "lfm2-routed": ("lfm2moe", LFM | ROUTED | {"expert_gating_func": 2}),
    "nemotron": ("nemotron_h", MAMBA | {KV_HEADS: [0, 2, 0, 0, 0, 0]}),
    "nemotron-latent": (
        "nemotron_h_moe",
        MAMBA | SIGMOID | {"expert_shared_feed_forward_length": 96, "moe_latent_size": 64},
    ),
    "glm": (
        "deepseek2",
        SIGMOID
        | {"attention.head_count": 2, KV_HEADS: 1, "feed_forward_length": 192}
        | {"attention.q_lora_rank": 96, "attention.kv_lora_rank": 512, "rope.dimension_count": 64}
        | {"attention.key_length_mla": 256, "attention.value_length_mla": 256},
    ),
}
# Each pattern is replaced in turn.
NAMES = {
    r"^(model|backbone)\.": "",
    r"^layers": "blk",
    r"^embed_tokens_per_layer": "per_layer_token_embd",
    r"^(embed_tokens|embeddings)": "token_embd",
    r"^embedding_norm": "token_embd_norm",
    r"^norm(_f)?": "output_norm",
    r"^lm_head": "output",
    r"^per_layer_(model_)?projection": r"per_layer_\1proj",
    r"(?<=\d)\.(input_layernorm|operator_norm|norm)": ".attn_norm",
    r"pre_feedforward_layernorm\.": "ffn_norm.",
    r"feedforward_layernorm": "ffw_norm",
    r"post_per_layer_input_norm": "post_norm",
    r"per_layer_input_gate": "inp_gate",
    r"\.per_layer_projection": ".proj",
    r"layer_scalar": "layer_output_scale.weight",
    r"router\.per_expert_scale": "ffn_down_exps.scale",
    r"[\w]+\.(gate\.e_score_correction_bias|expert_bias)": "exp_probs_b.bias",
    r"(mlp\.router|router\.proj|router|(mlp|mixer|feed_forward)\.gate)\.": "ffn_gate_inp.",
    r"\.w1\.": ".gate_proj.",
    r"\.w2\.": ".down_proj.",
    r"\.w3\.": ".up_proj.",
    r"_proj_bias": "_proj.bias",
    r"_proj$": "_proj.weight",
    r"\w+\.shared_experts\.(\w+)_proj": r"ffn_\1_shexp",
    r"(?:[a-z_]+\.)?experts\.(?:\d+\.)?(\w+)_proj": r"ffn_\1_exps",
    r"(?:mlp|mixer|feed_forward)\.(gate|up|down)_proj": r"ffn_\1",
    r"mixer\.fc1_latent_proj": "ffn_latent_down",
    r"mixer\.fc2_latent_proj": "ffn_latent_up",
    r"(self_attn\.(o|out)|mixer\.o)_proj": "attn_output",
    r"(?:self_attn|mixer)\.([qkv]|q_a|q_b|kv_b)_proj": r"attn_\1",
    r"self_attn\.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    r"self_attn\.(\w+?)_(?:layer)?norm": r"attn_\1_norm",
    r"self_attn\.sinks": "attn_sinks.weight",
    r"(?<=\d)\.conv\.": ".shortconv.",
    r"mixer\.A_log": "ssm_a",
    r"mixer\.D": "ssm_d",
    r"mixer\.dt_bias": "ssm_dt.bias",
    r"mixer\.(in|out|conv1d|norm)(_proj)?": r"ssm_\1",
}


def converted(architecture, name, values):
    """The tensors that llama.cpp's converter makes of one."""
    if architecture == "gpt-oss" and "_exps" in name:
        values = values.swapaxes(1, 2) if values.ndim == 3 else values
        if "gate_up" in name:
            sides = enumerate(["gate", "up"])
            return {name.replace("gate_up", side): values[:, first::2] for first, side in sides}
    if "attn_kv_b" in name:
        keys, values = np.split(values.reshape(2, -1, 512), [192], axis=1)
        return {name.replace("kv_b", "k_b"): keys.swapaxes(1, 2), name.replace("kv", "v"): values}
    if name.endswith(("ssm_a", "ssm_d")):
        return {name: (-np.exp(values) if name.endswith("a") else values)[:, None]}
    return {name: values.reshape(2, -1) if "ssm_norm" in name else values}


def gguf_tensors(case):
    architecture, keys = CONVERTED[case]
    has_two_norms = architecture in ("gemma4", "gpt-oss")
    second = "post_attention_norm" if has_two_norms else "ffn_norm"
    stacks, tensors = {}, {}
    for name, values in random_tensors(CONFIGS[case]).items():
        for pattern, replacement in (NAMES | {"post_attention_layernorm": second}).items():
            name = re.sub(pattern, replacement, name)
        stacks.setdefault(name, []).append(values[:, 0] if values.shape[1:2] == (1,) else values)
    for name, stack in stacks.items():
        tensors |= converted(architecture, name, np.stack(stack) if stack[1:] else stack[0])
    if architecture == "gemma4":
        pairs = np.arange(keys["attention.key_length"] // 2)
        tensors["rope_freqs.weight"] = np.float32(np.where(pairs < len(pairs) // 4, 1, 1e30))
    return tensors


def as_gguf(path, case, changed=None):
    architecture, keys = CONVERTED[case]
    keys = COMMON | keys | {"block_count": CONFIGS[case]["num_hidden_layers"]} | (changed or {})
    stated = {key: value for key, value in keys.items() if value is not None}
    return write_gguf(path, architecture, stated, gguf_tensors(case))


def published_gpt_oss():
    tensors = random_tensors(CONFIGS["gpt-oss"])
    for name in [name for name in tensors if name.endswith("_proj")]:
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = in_mxfp4(tensors.pop(name))
    return CONFIGS["gpt-oss"] | {"quantization_config": {"quant_method": "mxfp4"}}, tensors


@pytest.mark.parametrize("case", CONVERTED)
def test_a_gguf_matches_transformers(sparkinfer, tmp_path, case):
    assert golden_error(sparkinfer, as_gguf(tmp_path / "model.gguf", case), case) < LIMIT


def test_gpt_oss_in_its_published_form(sparkinfer, tmp_path):
    """The weights are those of the reference, but their activations are rounded to 8 bits."""
    model = write_folder(tmp_path / "model", *published_gpt_oss())
    actual = logits(sparkinfer, model, tmp_path / "logits.f32")
    with np.load(GOLDEN) as goldens:
        expected = goldens["gpt-oss"]
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.median(errors) < 0.03


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda scales: np.full_like(scales, 255), "is NaN"),
        (lambda scales: scales[:, 1:].copy(), "down_proj_scales' has the shape"),
        (lambda scales: scales.astype(np.float32), "MXFP4 is stored as U8"),
    ],
)
def test_bad_scales_of_gpt_oss_are_named(sparkinfer, tmp_path, change, words):
    config, tensors = published_gpt_oss()
    name = "model.layers.1.mlp.experts.down_proj_scales"
    model = write_folder(tmp_path / "model", config, tensors | {name: change(tensors[name])})
    arguments = ["--tokens", "-", "--out", tmp_path / "logits.f32", *CPU]
    assert words in sparkinfer("logits", model, *arguments, stdin="1", status=1).stderr


def test_the_text_of_a_gemma_with_towers(sparkinfer, tmp_path):
    config = {"architectures": ["Gemma4ForConditionalGeneration"], "boa_token_id": 10}
    config |= {"vision_config": {"patch_size": 16}, "vision_soft_tokens_per_image": 280}
    config["text_config"] = CONFIGS["gemma4"] | {"use_bidirectional_attention": "vision"}
    own = random_tensors(CONFIGS["gemma4"])
    tensors = {f"model.language_{name}": values for name, values in own.items()}
    tensors["model.audio_tower.output_proj.bias"] = np.ones(4, np.float32)
    model = write_folder(tmp_path / "model", config, tensors)
    assert golden_error(sparkinfer, model, "gemma4") < LIMIT


def test_the_drafter_in_a_folder_of_glm_is_left_out(sparkinfer, tmp_path):
    tensors = random_tensors(CONFIGS["glm"])
    tensors["model.layers.2.enorm.weight"] = np.ones(WIDTH, np.float32)
    stray = write_folder(tmp_path / "stray", CONFIGS["glm"], tensors)
    assert "has no place" in sparkinfer("info", stray, *CPU, status=1).stderr
    config = CONFIGS["glm"] | {"num_nextn_predict_layers": 1}
    model = write_folder(tmp_path / "model", config, tensors)
    assert golden_error(sparkinfer, model, "glm") < LIMIT


def test_layers_that_share_a_cache_take_no_memory_for_one(sparkinfer, tmp_path):
    """Two of the three sliding layers have a window of F16 keys and values."""
    info = info_of(sparkinfer, write_model(tmp_path / "model", "gemma4"), *CPU)
    window, heads, head_size = 11, 2, 32
    assert info["checkpoint_bytes"] == 2 * window * heads * head_size * 2 * 2


def test_a_lost_convolution_bias_is_an_error(sparkinfer, tmp_path):
    config = CONFIGS["nemotron"]
    tensors = {k: v for k, v in random_tensors(config).items() if "conv1d.bias" not in k}
    model = write_folder(tmp_path / "model", config, tensors)
    assert "conv1d.bias' is missing" in sparkinfer("info", model, *CPU, status=1).stderr


def test_mamba_refuses_a_split_by_tensors(sparkinfer, tmp_path):
    model = write_model(tmp_path / "model", "nemotron")
    error = sparkinfer("info", model, *CPU, "--device", "0,0", "--split", "tensor", status=1).stderr
    assert "can only be split by layers" in error


@pytest.mark.parametrize(
    "case, changed, words",
    [
        ("gemma4", {"num_kv_shared_layers": 5}, "'num_kv_shared_layers' leaves a layer without"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "'use_bidirectional_attention'"),
        ("gemma4", {"per_layer_config": {"03": {"odd": 2}}}, "has the shape"),
        ("gemma4", {"hidden_size_per_layer_input": 0}, "has no place"),
        ("gpt-oss", {"swiglu_alpha": 1.5}, "'swiglu_alpha' must be 1.702"),
        ("lfm2", {"conv_L_cache": 7}, "'conv_L_cache' is 7, above the limit of 4"),
        ("lfm2", {"conv_bias": True}, "'conv_bias' is not supported"),
        ("lfm2", {"norm_eps": -1}, "'norm_eps' is -1"),
        ("nemotron", {"time_step_limit": [0.001, float("inf")]}, "'time_step_limit'"),
        ("nemotron", {"mlp_hidden_act": "gelu"}, "'gelu' in 'mlp_hidden_act'"),
        ("nemotron", {"n_groups": 3}, "is not a multiple of 'n_groups'"),
        ("nemotron-routed", {"n_group": 2}, "'n_group' is not supported"),
        ("glm", {"rope_scaling": {"type": "yarn", "factor": 4}}, "'yarn'"),
        ("glm", {"rope_interleave": False}, "'rope_interleave' must be true"),
    ],
)
def test_a_bad_setting_is_named(sparkinfer, tmp_path, case, changed, words):
    model = write_model(tmp_path / "model", case, changed)
    assert words in sparkinfer("info", model, *CPU, status=1).stderr
