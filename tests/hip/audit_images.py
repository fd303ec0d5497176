#!/usr/bin/env python3
"""Audits an image for one of AMD's chips, as the metadata and disassembly of its units show it.

    audit_images.py build/backends/hip gfx950 [--table] [--list build/bin/hip_kernel_list]

--list also holds it against the kernels that the host launches, and their argument structs.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

Facts = dict[str, Any]

SIMDS = 4  # that share a block's waves: a compute unit's on gfx950, a pair's on gfx1201
MOST_ARGUMENT_BYTES = 4096
MATRIX_OPCODE = re.compile(r"v_(?:mfma|smfmac|wmma|swmmac)_\w+")
# The other hidden arguments ask the runtime for a heap, a host thread or a queue.
HARMLESS_HIDDEN = re.compile(
    r"hidden_(?:block_count|group_size|remainder|global_offset|grid_dims|dynamic_lds_size|none)"
)
EXACT_GATE_UP, GENERAL_GATE_UP = "si_rotated_exact_gate_up", "si_rotated_gate_up"


@dataclass(frozen=True)
class Target:
    wave_lanes: int
    simd_registers: int  # vector registers of one lane, over all of a SIMD's waves
    wave_registers: int
    granule: int
    # For kernel names joined by bars, the matrix instructions that each such kernel must have.
    opcodes: dict[str, list[str]]


def matrix_kernels(f16: str, int8: str, fp8: str, deepest_f16: str) -> dict[str, list[str]]:
    return {
        "check_matrices": [f16, int8, fp8],
        "wide_matmul": [deepest_f16],
        "wide_matmul_f32|delta_solve|delta_scan": [f16],
        "split_attention|flash_attention|latent_attention": [f16],
        "row_matmul|row_expert_up|row_expert_down|batch_products_8": [int8],
        "panel_matmul_int8": [int8],
        "panel_matmul_fp8": [fp8],
    }


MFMA = ("v_mfma_f32_16x16x16_f16", "v_mfma_i32_16x16x64_i8", "v_mfma_f32_16x16x32_fp8_fp8")
WMMA = ("v_wmma_f32_16x16x16_f16", "v_wmma_i32_16x16x16_iu8", "v_wmma_f32_16x16x16_fp8_fp8")
SCALED = {
    "check_matrices|scaled_expert_up|scaled_expert_down": ["v_mfma_scale_f32_16x16x128_f8f6f4"]
}
RDNA4 = Target(32, 1536, 256, 24, matrix_kernels(*WMMA, WMMA[0]))
TARGETS = {
    "gfx950": Target(64, 512, 512, 8, matrix_kernels(*MFMA, "v_mfma_f32_16x16x32_f16") | SCALED),
    "gfx1200": RDNA4,
    "gfx1201": RDNA4,
}


@dataclass(frozen=True)
class Image:
    target: str
    kernels: dict[str, Facts]
    opcodes: dict[str, set[str]]  # the matrix instructions of each function
    undefined: list[str]


def llvm(tool: str, *arguments: object) -> str:
    program = shutil.which(f"{tool}-22") or shutil.which(tool)
    if program is None:
        sys.exit(f"the audit needs {tool}, from LLVM 22")
    command = [program, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def read_image(folder: Path, name: str) -> Image:
    target = name.removesuffix("_plain")
    image = Image(target, {}, {}, [])
    # The build folder may keep the units of families that are gone, so the module's list decides.
    for unit in re.findall(rf"X\(({name}_(?!plain_)\w+)\)", (folder / "images.cpp").read_text()):
        path = folder / f"kernels-{unit}"
        notes = llvm("llvm-readelf", "--notes", path)
        metadata = yaml.safe_load(notes[notes.index("amdhsa.kernels:") :])
        if not metadata["amdhsa.target"].endswith(f"--{target}"):
            sys.exit(f"{path} is for {metadata['amdhsa.target']}")
        image.kernels.update({kernel[".name"]: kernel for kernel in metadata["amdhsa.kernels"]})
        _, *functions = re.split(r"(?m)^[0-9a-f]+ <(\S+)>:$", llvm("llvm-objdump", "-d", path))
        for function, code in zip(functions[::2], functions[1::2], strict=True):
            image.opcodes.setdefault(function, set()).update(MATRIX_OPCODE.findall(code))
        image.undefined.extend(re.findall(r" UND (\S+)", llvm("llvm-readelf", "--dyn-syms", path)))
    if not image.kernels:
        sys.exit(f"the module in {folder} has no image {name}")
    return image


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def resource_faults(target: Target, kernel: Facts) -> Iterator[str]:
    if kernel[".private_segment_fixed_size"] or kernel[".uses_dynamic_stack"]:
        yield f"uses scratch memory ({kernel['.private_segment_fixed_size']} bytes a lane)"
    if kernel[".vgpr_spill_count"]:
        yield f"spills {kernel['.vgpr_spill_count']} vector registers"
    # The host sizes each launch's shared memory up to the card's limit, so none may be fixed.
    if kernel[".group_segment_fixed_size"]:
        yield f"has {kernel['.group_segment_fixed_size']} bytes of fixed shared memory"
    if kernel[".wavefront_size"] != target.wave_lanes:
        yield f"has waves of {kernel['.wavefront_size']}"
    threads, registers = kernel[".max_flat_workgroup_size"], kernel[".vgpr_count"]
    simd_waves = round_up(threads, SIMDS * target.wave_lanes) // (SIMDS * target.wave_lanes)
    if (
        registers > target.wave_registers
        or simd_waves * round_up(registers, target.granule) > target.simd_registers
    ):
        yield f"has {registers} vector registers, too many for a block of {threads}"


def argument_faults(kernel: Facts) -> Iterator[str]:
    kinds = [argument[".value_kind"] for argument in kernel[".args"]]
    if (kinds := [kind for kind in kinds if not HARMLESS_HIDDEN.match(kind)]) != ["by_value"]:
        yield f"takes {kinds}, not one struct"
    if kernel[".kernarg_segment_size"] > MOST_ARGUMENT_BYTES:
        yield f"takes {kernel['.kernarg_segment_size']} bytes of arguments"


def opcode_faults(image: Image, matrices: bool) -> Iterator[str]:
    if not matrices:
        for name, found in image.opcodes.items():
            if found:
                yield f"{name} has {sorted(found)} in a plain image"
        return
    for names, opcodes in TARGETS[image.target].opcodes.items():
        for name in names.split("|"):
            if missing := set(opcodes) - image.opcodes.get(f"si_{name}", set()):
                yield f"si_{name} lacks {sorted(missing)}"


def gate_up_faults(image: Image) -> Iterator[str]:
    if TARGETS[image.target] is not RDNA4:
        return
    exact, general = (image.kernels.get(name) for name in (EXACT_GATE_UP, GENERAL_GATE_UP))
    if exact is None or general is None:
        yield f"{EXACT_GATE_UP} or {GENERAL_GATE_UP} is missing"
        return
    for key in (".vgpr_count", ".sgpr_count"):
        if exact[key] > general[key]:
            yield f"{EXACT_GATE_UP} has a {key} of {exact[key]}, and the general {general[key]}"


def list_faults(image: Image, expected: dict[str, int]) -> Iterator[str]:
    for name in expected.keys() - image.kernels.keys():
        yield f"{name} is missing"
    for name, kernel in image.kernels.items():
        if name not in expected:
            yield f"{name} is never launched"
        elif (size := kernel[".args"][0][".size"]) != expected[name]:
            yield f"{name} takes {size} bytes, but its struct has {expected[name]} on the host"


def audit(image: Image, matrices: bool, expected: dict[str, int] | None) -> Iterator[str]:
    for name in image.undefined:
        yield f"{name} is undefined, so the image would not load"
    for name, kernel in image.kernels.items():
        for fault in (*resource_faults(TARGETS[image.target], kernel), *argument_faults(kernel)):
            yield f"{name} {fault}"
    yield from opcode_faults(image, matrices)
    yield from gate_up_faults(image)
    if expected is not None:
        yield from list_faults(image, expected)


def print_table(image: Image) -> None:
    columns = {
        "threads": ".max_flat_workgroup_size",
        "vector": ".vgpr_count",
        "spilled": ".vgpr_spill_count",
        "scalar": ".sgpr_count",
        "in lanes": ".sgpr_spill_count",
        "scratch": ".private_segment_fixed_size",
    }
    print(f"{'':32}" + "".join(f"{title:>9}" for title in columns))
    for name, kernel in image.kernels.items():
        figures = "".join(f"{kernel[key]:>9}" for key in columns.values())
        print(f"{name:32}{figures} ", *sorted(image.opcodes[name]))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the HIP module was built")
    parser.add_argument("image", help="a target, with _plain for its image without matrices")
    parser.add_argument("--list", help="the program that lists the host's kernels")
    parser.add_argument("--table", action="store_true", help="print each kernel's resources")
    args = parser.parse_args()

    image, matrices = read_image(args.folder, args.image), not args.image.endswith("_plain")
    expected = None
    if args.list:
        command = [args.list, image.target, "matrices" if matrices else "plain"]
        expected = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    if args.table:
        print_table(image)
    faults = list(audit(image, matrices, expected))
    print(*faults, f"{len(image.kernels)} kernels, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
