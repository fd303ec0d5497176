"""Tiny models of each family, and the logits that transformers gives for them.

Those close to Llama are here, and the rest in other_families.py. Their weights are random, norms
and biases included. To write tests/golden/families.npz and families.json again, run this with
PyTorch and transformers installed:

    PYTHONPATH=tests/tools python tests/e2e/families.py FOLDER

FOLDER keeps each checkpoint as transformers saves it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import other_families
from hand_made import TOKENS, VOCABULARY, Tensors, logits, write_folder

GOLDEN = Path(__file__).resolve().parents[1] / "golden" / "families.npz"
SAVED_CONFIGS = GOLDEN.with_suffix(".json")
# The F16 KV cache accounts for this bound on a row's relative error; transformers keeps F32.
LIMIT = 2e-3
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "rope_theta": 500.0,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
    **{"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None},
}
YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
SCALES = {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "logits_scaling": 6.0}
SCALES |= {"attention_multiplier": 1 / 16}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
WITHOUT_MAMBA = {"layer_types": ["attention"] * 2, "mamba_n_heads": 4, "mamba_d_state": 16}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1 + pair / 32 for pair in range(24)],
    "long_factor": [1 + pair / 4 for pair in range(24)],
}


def config(name, model_type, **settings):
    return {"architectures": [f"{name}ForCausalLM"], "model_type": model_type} | SIZES | settings


def phi4_mini(original_context):
    return config(
        "Phi3",
        "phi3",
        rope_scaling=LONGROPE,
        partial_rotary_factor=0.75,
        original_max_position_embeddings=original_context,
        sliding_window=262144,
        tie_word_embeddings=True,
    )


CONFIGS = {
    "qwen2": config(
        "Qwen2", "qwen2", sliding_window=8, use_sliding_window=False, max_window_layers=1
    ),
    "qwen2-window": config(
        "Qwen2", "qwen2", sliding_window=11, use_sliding_window=True, max_window_layers=1
    ),
    "qwen2-yarn": config("Qwen2", "qwen2", rope_scaling=YARN, tie_word_embeddings=True),
    "mistral": config("Mistral", "mistral", sliding_window=None, head_dim=32),
    "mistral-window": config("Mistral", "mistral", sliding_window=11),
    "ministral": config(
        "Ministral",
        "ministral",
        head_dim=64,
        sliding_window=11,
        layer_types=["full_attention", "sliding_attention"],
    ),
    # The text is longer than its original context, beyond which the queries grow.
    "ministral3": config(
        "Ministral3",
        "ministral3",
        head_dim=32,
        max_position_embeddings=128,
        rope_parameters=YARN
        | {"rope_theta": 500.0, "beta_fast": 32.0, "beta_slow": 1.0}
        | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
        | {"original_max_position_embeddings": 16},
    ),
    "granite": config("Granite", "granite", **SCALES, attention_bias=True, mlp_bias=True),
    "granite-routed": config("GraniteMoe", "granitemoe", **SCALES, **EXPERTS),
    "granite-shared": config(
        "GraniteMoeShared", "granitemoeshared", **SCALES, **EXPERTS, shared_intermediate_size=64
    ),
    "granite4": config(
        "GraniteMoeHybrid",
        "granitemoehybrid",
        **SCALES | WITHOUT_MAMBA | dict.fromkeys(EXPERTS, 0),
        shared_intermediate_size=192,
        position_embedding_type="rope",
        tie_word_embeddings=True,
    ),
    "granite4-no-rope": config(
        "GraniteMoeHybrid",
        "granitemoehybrid",
        **SCALES | WITHOUT_MAMBA | EXPERTS,
        shared_intermediate_size=64,
        position_embedding_type="nope",
    ),
    "smollm3": config("SmolLM3", "smollm3", num_hidden_layers=4, tie_word_embeddings=True),
    "smollm3-yarn": config("SmolLM3", "smollm3", no_rope_layers=[0, 1], rope_scaling=YARN),
    "phi3": config(
        "Phi3",
        "phi3",
        hidden_size=192,
        num_key_value_heads=2,
        sliding_window=11,
        original_max_position_embeddings=512,
    ),
    "phi4-short": phi4_mini(original_context=64),
    "phi4-long": phi4_mini(original_context=16),
    **other_families.CONFIGS,
}
# The GPU backends run these, which have every kind of plan among them.
DISTINCT = ["qwen2-window", "ministral3", "granite-shared", "smollm3-yarn", "phi3", "phi4-long"]
DISTINCT += ["gemma4", "gemma4-routed", "gpt-oss", "lfm2-routed", "nemotron-routed", "glm"]


def add_feed_forward(tensors, layer, config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    experts, shared = config.get("num_local_experts"), config.get("shared_intermediate_size")
    if experts:
        tensors.matrix(f"{layer}.block_sparse_moe.router.layer", experts, width, gain=3)
        tensors.matrix(f"{layer}.block_sparse_moe.input_linear", experts, 2 * hidden, width)
        tensors.matrix(f"{layer}.block_sparse_moe.output_linear", experts, width, hidden)
    if shared:
        tensors.matrix(f"{layer}.shared_mlp.input_linear", 2 * shared, width)
        tensors.matrix(f"{layer}.shared_mlp.output_linear", width, shared)
    if config["model_type"] == "phi3":
        tensors.matrix(f"{layer}.mlp.gate_up_proj", 2 * hidden, width)
        tensors.matrix(f"{layer}.mlp.down_proj", width, hidden)
    elif not experts and not shared:
        tensors.feed_forward(f"{layer}.mlp.{{}}_proj", width, hidden)


def random_tensors(config):
    """By their names in a published folder."""
    if other_families.family_of(config):
        return other_families.random_tensors(config)
    width, heads = config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", width // heads)
    rows = {"q": heads * head} | dict.fromkeys("kv", config["num_key_value_heads"] * head)
    tensors = Tensors()
    tensors.matrix("model.embed_tokens", VOCABULARY, width, gain=0.3)
    tensors.norm("model.norm", width)
    if not config["tie_word_embeddings"]:
        tensors.matrix("lm_head", VOCABULARY, width)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        tensors.norm(f"{layer}.input_layernorm", width)
        tensors.norm(f"{layer}.post_attention_layernorm", width)
        parts = {"qkv": sum(rows.values())} if config["model_type"] == "phi3" else rows
        for part, count in parts.items():
            tensors.matrix(f"{layer}.self_attn.{part}_proj", count, width)
        tensors.matrix(f"{layer}.self_attn.o_proj", width, heads * head)
        add_feed_forward(tensors, layer, config)
    for name, values in list(tensors.items()):
        is_qwens = config["model_type"] == "qwen2" and "self_attn" in name and "o_proj" not in name
        if is_qwens or (config.get("mlp_bias") and "_proj" in name):
            tensors.put(name.replace("weight", "bias"), tensors.rng.normal(0, 0.3, len(values)))
    return dict(tensors)


def write_model(folder, case, changed=None):
    return write_folder(folder, CONFIGS[case] | (changed or {}), random_tensors(CONFIGS[case]))


def golden_error(sparkinfer, model, case, *flags, count=None, env=None):
    """The relative error of the worst row, for the first `count` tokens or for all."""
    out = model.with_name("logits.f32")
    flags += () if "--context" in flags else ("--context", 64)
    actual = logits(sparkinfer, model, out, *flags, tokens=TOKENS[:count], env=env)
    with np.load(GOLDEN) as goldens:
        expected = goldens[case][:count]
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def write_goldens(root):
    import torch
    import transformers
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    goldens, configs = {}, {}
    for case in CONFIGS:
        folder = write_model(root / case, case)
        model, problems = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        assert not any(problems.values()), problems
        with torch.no_grad():
            goldens[case] = model(torch.tensor([TOKENS]), use_cache=False).logits[0].numpy()
        model.save_pretrained(folder)
        configs[case] = json.loads((folder / "config.json").read_text())
    experts = random_tensors(CONFIGS["gpt-oss"])["model.layers.0.mlp.experts.gate_up_proj"]
    packed = map(torch.tensor, other_families.in_mxfp4(experts))
    assert (convert_moe_packed_tensors(*packed, dtype=torch.float32).numpy() == experts).all()
    np.savez_compressed(GOLDEN, **goldens)
    lines = [f"{json.dumps(case)}: {json.dumps(saved)}" for case, saved in configs.items()]
    SAVED_CONFIGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_goldens(Path(sys.argv[1]))
