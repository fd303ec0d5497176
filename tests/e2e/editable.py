"""Small F32 models of each architecture, whose keys and tensors a test changes before saving."""

import numpy as np
import synth_gguf
from hand_made import logits, write_gguf

SIZES = ["embd=96", "ff=40", "expert_ff=24", "heads=2", "kv_heads=1", "vocab=300"]
OWN_SIZES = {
    "qwen3moe": ["experts=5", "top_k=2"],
    "qwen35": ["k_heads=1", "v_heads=3"],
    "qwen35moe": ["k_heads=1", "v_heads=3", "experts=5", "top_k=2"],
    "laguna": ["window_heads=3", "window=7", "experts=5", "top_k=2"],
    "kimi-k3": ["q_rank=32", "latent=32", "experts=5", "top_k=2"],
}


class Editable:
    """`keys` lack the architecture's prefix, and `tensors` have their slowest axis first."""

    def __init__(self, architecture, *sizes):
        sizes = [*SIZES, *OWN_SIZES.get(architecture, []), *sizes]
        model = synth_gguf.build(synth_gguf.preset(f"tiny-{architecture}", sizes), "F32")
        prefix, rng = f"{architecture}.", np.random.default_rng(1)
        self.architecture = architecture
        self.keys = {
            k.removeprefix(prefix): v for k, v in model.meta.items() if k.startswith(prefix)
        }
        self.tensors = {
            t.name: (t.mean + t.std * rng.uniform(-1.7, 1.7, t.shape[::-1])).astype(np.float32)
            for t in model.tensors
        }

    def join(self, whole, *parts):
        """In each layer that has all these matrices, puts their rows into one."""
        before = len(self.tensors)
        for layer in range(self.keys["block_count"]):
            names = [f"blk.{layer}.{part}.weight" for part in parts]
            if set(names) <= set(self.tensors):
                rows = [self.tensors.pop(name) for name in names]
                self.tensors[f"blk.{layer}.{whole}.weight"] = np.concatenate(rows, -2)
        assert len(self.tensors) < before

    def rename(self, old, new):
        assert any(old in name for name in self.tensors)
        self.tensors = {name.replace(old, new): values for name, values in self.tensors.items()}

    def save(self, path, **options):
        return write_gguf(path, self.architecture, self.keys, self.tensors, **options)

    def logits(self, sparkinfer, folder, **options):
        return logits(sparkinfer, self.save(folder / "model.gguf", **options), folder / "logits")
