"""Checks that a Blackwell image has the FP4 kernels, and that their PTX scales blocks in hardware.

Usage: check_fp4_opcodes.py TARGET IMAGE PTX
"""

import re
import sys
from pathlib import Path

WARP = "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::"
TENSOR = "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block"
PRODUCTS = {
    "120f": {
        "warp_panels_mxfp4": WARP + "2X.f32.e2m1.e2m1.f32.ue8m0",
        "warp_panels_nvfp4": WARP + "4X.f32.e2m1.e2m1.f32.ue4m3",
    },
    "100f": {"tensor_panels_mxfp4": TENSOR + "32", "tensor_panels_nvfp4": TENSOR + "16"},
}


def main(target, image, ptx):
    entries = Path(ptx).read_text().split(".entry si_")[1:]
    kernels = {entry[: entry.index("(")]: entry for entry in entries}
    for name, opcode in PRODUCTS[target].items():
        if f".text.si_{name}".encode() not in Path(image).read_bytes():
            sys.exit(f"the image for sm_{target} lacks {name}")
        found = set(re.findall(r"\b(?:tcgen05\.)?mma\.\S+", kernels[name]))
        if found != {opcode}:
            sys.exit(f"{name} multiplies with {sorted(found)}, not with {opcode} alone")


if __name__ == "__main__":
    main(*sys.argv[1:])
