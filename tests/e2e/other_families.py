"""Tiny models of the families that are far from Llama. families.py keeps their references."""

import numpy as np
from hand_made import VOCABULARY, Tensors

WIDTH, HIDDEN, EXPERTS = 128, 192, 5
SIZES = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "max_position_embeddings": 512}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": HIDDEN}
SIZES |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA = {"head_dim": 32, "sliding_window": 11, "rms_norm_eps": 1e-3}
GEMMA |= {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL], "final_logit_softcapping": 3.0}
GEMMA["rope_parameters"] = {
    SLIDING: {"rope_type": "default", "rope_theta": 50.0},
    FULL: {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.25},
}
ROUTED = {"moe_intermediate_size": 64, "num_experts_per_tok": 2, "routed_scaling_factor": 1.5}
LFM = {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"], "conv_L_cache": 3}
LFM |= {"norm_eps": 1e-3, "rope_theta": 500.0, "conv_bias": False}
MAMBA = {"mamba_num_heads": 8, "mamba_head_dim": 16, "ssm_state_size": 32, "n_groups": 2}
MAMBA |= {"conv_kernel": 4, "head_dim": 32, "layer_norm_epsilon": 1e-3, "chunk_size": 16}
MAMBA |= {"time_step_limit": [0.0, float("inf")], "tie_word_embeddings": False}
NEMOTRON = MAMBA | ROUTED | {"n_routed_experts": EXPERTS, "moe_shared_expert_intermediate_size": 96}
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def config(name, model_type, settings, **more):
    names = {"architectures": [f"{name}ForCausalLM"], "model_type": model_type}
    return names | SIZES | settings | more


def nemotron(pattern, settings, **more):
    layers = {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
    return config("NemotronH", "nemotron_h", settings | layers, **more)


CONFIGS = {
    "gemma4": config(
        "Gemma4",
        "gemma4_text",
        GEMMA,
        num_hidden_layers=6,
        layer_types=[SLIDING, FULL] * 3,
        global_head_dim=64,
        num_kv_shared_layers=2,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=32,
        vocab_size_per_layer_input=VOCABULARY,
    ),
    "gemma4-routed": config(
        "Gemma4",
        "gemma4_text",
        GEMMA,
        global_head_dim=512,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        hidden_size_per_layer_input=0,
        num_kv_shared_layers=0,
        enable_moe_block=True,
        num_experts=EXPERTS,
        top_k_experts=2,
        moe_intermediate_size=64,
    ),
    "gemma4-unified": config("Gemma4Unified", "gemma4_unified_text", GEMMA, global_head_dim=64),
    "gpt-oss": config(
        "GptOss",
        "gpt_oss",
        {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL], "sliding_window": 11},
        head_dim=64,
        rms_norm_eps=1e-3,
        num_local_experts=EXPERTS,
        num_experts_per_tok=2,
        experts_per_token=2,
        swiglu_limit=7.0,
        rope_theta=500.0,
        rope_scaling={"rope_type": "yarn", "factor": 8.0, "truncate": False}
        | {"original_max_position_embeddings": 64},
        tie_word_embeddings=False,
    ),
    "lfm2": config(
        "Lfm2",
        "lfm2",
        LFM,
        block_ff_dim=280,
        block_multiple_of=32,
        block_auto_adjust_ff_dim=True,
        block_ffn_dim_multiplier=1.0,
        block_dim=WIDTH,
        block_use_swiglu=True,
        conv_dim=WIDTH,
        num_heads=4,
        use_pos_enc=True,
    ),
    "lfm2-routed": config(
        "Lfm2Moe",
        "lfm2_moe",
        LFM | ROUTED,
        routed_scaling_factor=1.0,
        num_dense_layers=1,
        num_experts=EXPERTS,
    ),
    "nemotron": nemotron("M*-M-M", MAMBA),
    "nemotron-routed": nemotron("MEM*E", NEMOTRON),
    "nemotron-latent": nemotron("ME*E", NEMOTRON, moe_latent_size=64),
    "glm": config(
        "Glm4MoeLite",
        "glm4_moe_lite",
        ROUTED | {"num_hidden_layers": 2, "num_attention_heads": 2, "rms_norm_eps": 1e-3},
        q_lora_rank=96,
        kv_lora_rank=512,
        qk_nope_head_dim=192,
        qk_rope_head_dim=64,
        v_head_dim=256,
        n_routed_experts=EXPERTS,
        n_shared_experts=1,
        first_k_dense_replace=1,
        rope_theta=500.0,
        tie_word_embeddings=False,
    ),
}


class Layer:
    """Adds random tensors under one prefix."""

    def __init__(self, tensors, prefix):
        self.tensors, self.prefix, self.rng = tensors, prefix, tensors.rng

    def put(self, name, values):
        self.tensors.put(self.prefix + name, values)

    def matrix(self, name, *shape, gain=1, bias=False):
        self.tensors.matrix(self.prefix + name, *shape, gain=gain)
        if bias:
            self.put(f"{name}.bias", self.rng.normal(0, 0.3, shape[0]))

    def norms(self, *names, size=WIDTH):
        for name in names:
            self.tensors.norm(self.prefix + name, size)

    def feed_forward(self, names, hidden, width=WIDTH):
        *inputs, output = names
        for name in inputs:
            self.matrix(name, hidden, width)
        self.matrix(output, width, hidden)

    def attention(self, prefix, head, output="o_proj", parts="qkv", kv_heads=2, bias=False):
        for part in parts:
            rows = head * (4 if part == "q" else kv_heads)
            self.matrix(f"{prefix}.{part}_proj", rows, WIDTH, bias=bias)
        self.matrix(f"{prefix}.{output}", WIDTH, 4 * head, bias=bias)

    def router(self, name, bias):
        self.matrix(name, EXPERTS, WIDTH, gain=3)
        self.put(bias, self.rng.normal(0, 0.2, EXPERTS))


def projections(prefix, parts=("gate", "up", "down")):
    return [f"{prefix}.{part}_proj" for part in parts]


def add_gemma4(layer, config, index):
    slides = config["layer_types"][index] == SLIDING
    shares = index >= config["num_hidden_layers"] - config.get("num_kv_shared_layers", 0)
    head = config["head_dim" if slides else "global_head_dim"]
    if config.get("attention_k_eq_v") and not slides:
        layer.attention("self_attn", head, parts="qk", kv_heads=1)
    else:
        layer.attention("self_attn", head)
    # Scores have no scale, so the queries' norm keeps them moderate.
    layer.put("self_attn.q_norm.weight", layer.rng.uniform(0.5, 1.5, head) / head**0.5)
    layer.norms("self_attn.k_norm", size=head)
    layer.norms("input_layernorm", "post_attention_layernorm")
    layer.norms("pre_feedforward_layernorm", "post_feedforward_layernorm")
    layer.feed_forward(projections("mlp"), HIDDEN * (2 if shares else 1))
    layer.put("layer_scalar", layer.rng.uniform(0.5, 0.9, 1))
    if size := config.get("hidden_size_per_layer_input"):
        layer.feed_forward(["per_layer_input_gate", "per_layer_projection"], size)
        layer.norms("post_per_layer_input_norm")
    if config.get("enable_moe_block"):
        layer.norms("pre_feedforward_layernorm_2")
        layer.norms("post_feedforward_layernorm_1", "post_feedforward_layernorm_2")
        layer.matrix("router.proj", EXPERTS, WIDTH, gain=2 * WIDTH**0.5)
        layer.put("router.scale", layer.rng.uniform(0.5, 1.5, WIDTH))
        layer.put("router.per_expert_scale", layer.rng.uniform(0.5, 2, EXPERTS))
        layer.put("experts.gate_up_proj", layer.rng.normal(0, 0.1, (EXPERTS, 128, WIDTH)))
        layer.put("experts.down_proj", layer.rng.normal(0, 0.1, (EXPERTS, WIDTH, 64)))


def add_gpt_oss(layer, config, index):
    layer.norms("input_layernorm", "post_attention_layernorm")
    layer.attention("self_attn", 64, bias=True)
    layer.put("self_attn.sinks", layer.rng.normal(1, 1, 4))
    layer.matrix("mlp.router", EXPERTS, WIDTH, gain=3, bias=True)
    hidden = config["intermediate_size"]
    for name, rows, columns, power in [
        ("gate_up", 2 * hidden, WIDTH, -3),
        ("down", WIDTH, hidden, -8),
    ]:
        # MXFP4 holds these values exactly, and some products reach the limit of the activation.
        values = layer.rng.choice(E2M1, (EXPERTS, rows, columns // 32, 32))
        values[..., 5] = 6
        values *= 2.0 ** layer.rng.integers(power - 1, power + 1, (*values.shape[:-1], 1))
        transposed = values.reshape(EXPERTS, rows, columns).swapaxes(1, 2)
        layer.put(f"mlp.experts.{name}_proj", np.ascontiguousarray(transposed))
        layer.put(f"mlp.experts.{name}_proj_bias", layer.rng.normal(0, 0.3, (EXPERTS, rows)))


def in_mxfp4(transposed):
    """The blocks and the scales of gpt-oss's published form."""
    values = transposed.swapaxes(1, 2).reshape(len(transposed), transposed.shape[2], -1, 32)
    scales = values[..., 5] / 6
    codes = (values[..., None] / scales[..., None, None] == E2M1).argmax(-1).astype(np.uint8)
    blocks = np.ascontiguousarray(codes[..., ::2] | codes[..., 1::2] << 4)
    return blocks, np.ascontiguousarray(np.log2(scales) + 127, np.uint8)


def add_lfm2(layer, config, index):
    layer.norms("operator_norm", "ffn_norm")
    if config["layer_types"][index] == FULL:
        layer.attention("self_attn", 32, output="out_proj")
        layer.norms("self_attn.q_layernorm", "self_attn.k_layernorm", size=32)
    else:
        layer.matrix("conv.in_proj", 3 * WIDTH, WIDTH)
        layer.matrix("conv.conv", WIDTH, 1, 3)
        layer.matrix("conv.out_proj", WIDTH, WIDTH)
    if index < config.get("num_dense_layers", index + 1):
        layer.feed_forward([f"feed_forward.w{part}" for part in "132"], HIDDEN)
        return
    layer.router("feed_forward.gate", "feed_forward.expert_bias")
    for expert in range(EXPERTS):
        layer.feed_forward([f"feed_forward.experts.{expert}.w{part}" for part in "132"], 64)


def add_nemotron(layer, config, index):
    layer.norms("norm")
    kind, parts = config["hybrid_override_pattern"][index], ("up", "down")
    if kind == "M":
        heads, inner, channels = 8, 8 * 16, 8 * 16 + 2 * 2 * 32
        layer.matrix("mixer.in_proj", inner + channels + heads, WIDTH)
        layer.matrix("mixer.conv1d", channels, 1, 4, bias=True)
        for name, mean in [("A_log", -2), ("dt_bias", -0.5), ("D", 1)]:
            layer.put(f"mixer.{name}", layer.rng.normal(mean, 0.7, heads))
        layer.norms("mixer.norm", size=inner)
        layer.matrix("mixer.out_proj", WIDTH, inner)
    elif kind == "*":
        layer.attention("mixer", 32)
    elif kind == "-":
        layer.feed_forward(projections("mixer", parts), HIDDEN)
    else:
        width = config.get("moe_latent_size", WIDTH)
        layer.router("mixer.gate", "mixer.gate.e_score_correction_bias")
        layer.feed_forward(projections("mixer.shared_experts", parts), 96)
        for expert in range(EXPERTS):
            layer.feed_forward(projections(f"mixer.experts.{expert}", parts), 64, width)
        if width != WIDTH:
            layer.feed_forward(["mixer.fc1_latent_proj", "mixer.fc2_latent_proj"], width)


def add_glm(layer, config, index):
    layer.norms("input_layernorm", "post_attention_layernorm")
    # The two inner norms get small inputs, so that their own epsilon counts.
    layer.matrix("self_attn.q_a_proj", 96, WIDTH, gain=0.03)
    layer.norms("self_attn.q_a_layernorm", size=96)
    layer.matrix("self_attn.q_b_proj", 2 * 256, 96)
    latent = layer.rng.normal(0, WIDTH**-0.5, (576, WIDTH))
    latent[:512] *= 0.03
    layer.put("self_attn.kv_a_proj_with_mqa.weight", latent)
    layer.norms("self_attn.kv_a_layernorm", size=512)
    layer.matrix("self_attn.kv_b_proj", 2 * (192 + 256), 512)
    layer.matrix("self_attn.o_proj", WIDTH, 2 * 256)
    if index == 0:
        layer.feed_forward(projections("mlp"), HIDDEN)
        return
    layer.router("mlp.gate", "mlp.gate.e_score_correction_bias")
    for name in ["shared_experts", *(f"experts.{expert}" for expert in range(EXPERTS))]:
        layer.feed_forward(projections(f"mlp.{name}"), 64)


# By the start of a model type: what adds a layer, and the names of the embedding and the last norm.
FAMILIES = {
    "gemma4": (add_gemma4, "model.embed_tokens", "model.norm"),
    "gpt": (add_gpt_oss, "model.embed_tokens", "model.norm"),
    "lfm2": (add_lfm2, "model.embed_tokens", "model.embedding_norm"),
    "nemotron": (add_nemotron, "backbone.embeddings", "backbone.norm_f"),
    "glm4": (add_glm, "model.embed_tokens", "model.norm"),
}


def family_of(config):
    return FAMILIES.get(config["model_type"].split("_")[0])


def random_tensors(config):
    """By their names in a published folder."""
    add_layer, embedding, norm = family_of(config)
    tensors, layers = Tensors(), config["num_hidden_layers"]
    tensors.matrix(embedding, VOCABULARY, WIDTH, gain=1 if add_layer is add_gemma4 else 4)
    tensors.norm(norm, WIDTH)
    if config.get("tie_word_embeddings") is False:
        tensors.matrix("lm_head", VOCABULARY, WIDTH)
    if size := config.get("hidden_size_per_layer_input"):
        tensors.matrix("model.embed_tokens_per_layer", VOCABULARY, layers * size, gain=2)
        tensors.matrix("model.per_layer_model_projection", layers * size, WIDTH)
        tensors.norm("model.per_layer_projection_norm", size)
    for index in range(layers):
        add_layer(Layer(tensors, f"{embedding.split('.')[0]}.layers.{index}."), config, index)
    return dict(tensors)
