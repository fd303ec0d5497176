"""A tiny Gemma 3 with random weights, and the logits that transformers gives for it.

To write tests/golden/gemma3.npy again, run this with PyTorch and transformers installed:

    PYTHONPATH=tests/tools python tests/e2e/gemma3.py
"""

import tempfile
from pathlib import Path

import numpy as np
from hand_made import TOKENS, VOCABULARY, Tensors, logits, write_folder

GOLDEN = Path(__file__).resolve().parents[1] / "golden" / "gemma3.npy"
WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD, LAYERS = 96, 320, 4, 2, 64, 3
CONFIG = {
    "architectures": ["Gemma3ForCausalLM"],
    "model_type": "gemma3_text",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD,
    "max_position_embeddings": 512,
    "query_pre_attn_scalar": 40,
    "sliding_window": 11,
    "sliding_window_pattern": 2,
    "rope_theta": 500.0,
    "rope_local_base_freq": 50.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "final_logit_softcapping": 3.0,
}
NORMS = {
    "attn_norm": ("input_layernorm", WIDTH),
    "post_attention_norm": ("post_attention_layernorm", WIDTH),
    "ffn_norm": ("pre_feedforward_layernorm", WIDTH),
    "post_ffw_norm": ("post_feedforward_layernorm", WIDTH),
    "attn_q_norm": ("self_attn.q_norm", HEAD),
    "attn_k_norm": ("self_attn.k_norm", HEAD),
}
MATRICES = {
    "attn_q": ("self_attn.q_proj", HEADS * HEAD, WIDTH),
    "attn_k": ("self_attn.k_proj", KV_HEADS * HEAD, WIDTH),
    "attn_v": ("self_attn.v_proj", KV_HEADS * HEAD, WIDTH),
    "attn_output": ("self_attn.o_proj", WIDTH, HEADS * HEAD),
    "ffn_gate": ("mlp.gate_proj", HIDDEN, WIDTH),
    "ffn_up": ("mlp.up_proj", HIDDEN, WIDTH),
    "ffn_down": ("mlp.down_proj", WIDTH, HIDDEN),
}
# The F16 KV cache accounts for this bound on a row's relative error; transformers keeps F32.
LIMIT = 2e-3


def random_tensors(prefix="model.", layers=LAYERS):
    """By their names in a folder, which stores each norm less one."""
    tensors = Tensors()
    tensors.matrix(f"{prefix}embed_tokens", VOCABULARY, WIDTH)
    tensors.norm(f"{prefix}norm", WIDTH)
    for index in range(layers):
        for name, size in NORMS.values():
            tensors.norm(f"{prefix}layers.{index}.{name}", size)
        for name, *shape in MATRICES.values():
            tensors.matrix(f"{prefix}layers.{index}.{name}", *shape)
    return {name: values - (values.ndim == 1) for name, values in tensors.items()}


def write_model(folder, config=CONFIG):
    return write_folder(folder, config, random_tensors())


def golden_error(sparkinfer, model, *flags, count=None, env=None):
    """The relative error of the worst row, for the first `count` tokens or for all."""
    out = model.with_name("logits.f32")
    actual = logits(sparkinfer, model, out, *flags, tokens=TOKENS[:count], env=env)
    expected = np.load(GOLDEN)[:count]
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


if __name__ == "__main__":
    import torch
    import transformers

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(
            write_model(Path(folder)), dtype=torch.float32
        )
        np.save(GOLDEN, model(torch.tensor([TOKENS])).logits[0].numpy())
