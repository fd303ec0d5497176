"""The least time that a pass of a synthetic model can take, from its bytes and its arithmetic."""

import math
from collections import defaultdict
from dataclasses import dataclass

import synth_gguf

CACHE_BYTES = {"f16": 2.0, "q8": 34 / 32}  # for each value
DELTA_HEAD = 128
LATENT_KEY, LATENT_VALUE = 576, 512


@dataclass(frozen=True)
class Device:
    gigabytes_per_second: float
    teraflops: float


@dataclass(frozen=True)
class Limit:
    tokens_per_second: float
    bound_by: str  # "memory" or "arithmetic"


@dataclass(frozen=True)
class Attention:
    cached_values: int  # for each key
    products: int  # multiplications for each pair of a query and a key
    window: float = math.inf


class ModelCosts:
    """Counts what no kernel can avoid: each weight that is needed is read once in a pass."""

    def __init__(self, model: synth_gguf.Model) -> None:
        config = model.c
        unread = ("token_embd.", f"blk.{config.layers}.")
        self.tensors = [each for each in model.tensors if not each.name.startswith(unread)]
        self.routed_share = config.top_k / config.experts if config.experts else 0.0
        self.attention: list[Attention] = []
        self.recurrent_values = 0
        layers: dict[int, dict[str, tuple[int, ...]]] = defaultdict(dict)
        for tensor in self.tensors:
            if tensor.name.startswith("blk."):
                _, layer, name, *_ = tensor.name.split(".")
                layers[int(layer)][name] = tensor.shape
        for shapes in layers.values():
            mixed = shapes.get("attn_output", shapes.get("ssm_out", (0,)))[0]
            if "ssm_norm" in shapes:
                self.recurrent_values += mixed * DELTA_HEAD
            elif "attn_kv_a_mqa" in shapes:
                products = config.heads * (LATENT_KEY + LATENT_VALUE)
                self.attention.append(Attention(LATENT_KEY, products))
            else:
                # Only a layer with a window has another count of heads than the model.
                window = math.inf if mixed == config.heads * config.head_dim else config.window
                self.attention.append(Attention(2 * shapes["attn_k"][1], 2 * mixed, window))

    def limit(self, device: Device, cache: str, sequences: int, tokens: int, depth: int) -> Limit:
        """For a pass that adds `tokens` to each sequence, of which the last gets logits."""
        rows = sequences * tokens
        read = products = 0.0
        for tensor in self.tensors:
            share = self.routed_share if "_exps" in tensor.name else 1.0
            # This is the chance that some row chooses an expert, if routing is uniform.
            read += tensor.nbytes * (1 - (1 - share) ** rows)
            if len(tensor.shape) > 1:
                uses = sequences if tensor.name == "output.weight" else rows
                products += math.prod(tensor.shape) * share * uses
        for layer in self.attention:
            keys = min(depth, layer.window) + tokens
            read += sequences * keys * layer.cached_values * CACHE_BYTES[cache]
            products += rows * min(depth + (tokens + 1) / 2, layer.window) * layer.products
        # A recurrent state is F32, and is both read and written. A row multiplies it three times.
        read += sequences * self.recurrent_values * 2 * 4
        products += rows * self.recurrent_values * 3
        seconds, bound_by = max(
            (read / device.gigabytes_per_second / 1e9, "memory"),
            (2 * products / device.teraflops / 1e12, "arithmetic"),
        )
        return Limit(rows / seconds, bound_by)
