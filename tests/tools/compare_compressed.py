#!/usr/bin/env python3
"""Quantise a model with the compressed-tensors package, and compare both programs' readings of it.

    compare_compressed.py BUILD FOLDER OUT [--scheme NAME ...] [-- --backend cuda ...]

Writes OUT/SCHEME for each scheme. Our weights must be the package's own dequantised ones, to within
its rounding of them to BF16. Our logits are then held to those of transformers in float32 on the
package's weights. Needs torch, transformers and compressed-tensors, and a build with tests.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import compressed_tensors
import numpy as np
import torch
import transformers
from compare_transformers import agreement, run_program
from compressed_tensors import quantization
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

SCHEMES = ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4"]  # FP8 by tensor, channel and block
BF16_ROUNDING = 2.0**-8
MAX_KL = 0.01


def set_scales(layer: Any) -> None:
    """Takes each scale from the largest weight that it covers."""
    settings, weight = layer.quantization_scheme.weights, layer.weight.abs().float()
    tile = (
        settings.block_structure
        or {
            "tensor": weight.shape,
            "channel": (1, weight.shape[1]),
            "tensor_group": (1, settings.group_size),
        }[settings.strategy]
    )
    largest = torch.nn.functional.max_pool2d(weight[None], tuple(tile), ceil_mode=True)[0]
    overall = None
    if hasattr(layer, "weight_global_scale"):
        overall = layer.weight_global_scale.data = generate_gparam(-weight.max(), weight.max())
    scales, _ = calculate_qparams(-largest, largest, settings, overall)
    layer.weight_scale.copy_(scales.reshape(layer.weight_scale.shape))
    for name in ("input_scale", "input_global_scale"):
        if hasattr(layer, name):
            getattr(layer, name).fill_(1)


def write_compressed(source: Path, scheme: str, folder: Path) -> dict[str, Any]:
    """Returns the package's dequantised weights."""
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    groups = {"group_0": quantization.preset_name_to_scheme(scheme, ["Linear"])}
    config = quantization.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    layers = {name: x for name, x in model.named_modules() if hasattr(x, "quantization_scheme")}
    for layer in layers.values():
        set_scales(layer)
    compressor = compressed_tensors.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    for file in source.glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)
    compressor.decompress_model(model)
    return {f"{name}.weight": layer.weight.float() for name, layer in layers.items()}


def weights_agree(build: Path, folder: Path, expected: dict[str, Any]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        listing = subprocess.check_output(
            [build / "tests/dump_weights", folder, scratch], text=True
        )
        types = {kind for kind, name in map(str.split, listing.splitlines()) if name in expected}
        worst = 0.0
        for name, theirs in expected.items():
            ours = np.fromfile(Path(scratch, name), np.float32)
            errors = np.abs(ours - theirs.numpy().ravel()) / np.maximum(np.abs(ours), 1e-30)
            worst = float(np.maximum(worst, errors.max()))
    print(
        f"{len(expected)} matrices of {', '.join(types)}: largest relative difference {worst:.2e}"
    )
    return worst <= BF16_ROUNDING


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path, help="a Hugging Face model folder")
    parser.add_argument("out", type=Path)
    parser.add_argument("--scheme", nargs="+", choices=SCHEMES, default=SCHEMES)
    args = parser.parse_args(sys.argv[1:split])

    torch.set_grad_enabled(False)
    text = Path(__file__).with_name("compare_text.txt").read_text("utf-8")
    tokens = transformers.PreTrainedTokenizerFast.from_pretrained(args.folder)(text)["input_ids"]
    twin = transformers.AutoModelForCausalLM.from_pretrained(args.folder, dtype=torch.float32)
    program, passed = str(args.build / "bin/sparkinfer"), True
    for scheme in args.scheme:
        print(scheme)
        folder = args.out / scheme
        weights = write_compressed(args.folder, scheme, folder)
        passed &= weights_agree(args.build, folder, weights)
        twin.load_state_dict(weights, strict=False)
        expected = twin(torch.tensor([tokens])).logits[0].numpy()
        actual = run_program(program, folder, np.array(tokens), sys.argv[split + 1 :])
        passed &= agreement(expected, actual)[0] <= MAX_KL
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
