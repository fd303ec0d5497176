"""Chooses the self-tests and the device images that an edit needs in the quick tier."""

from .builds import Images
from .changes import Changes
from .jobs import BACKEND_INTERFACE

# Each self-test's file in tests/e2e, and the code that it checks. The CUDA emulator stands for all
# the shared GPU code. A path that matches two rows takes the later one.
SELFTESTS = {
    "cpu": (
        "test_commands.py",
        ["backends/cpu/*", "src/exec/*", "src/conformance/*", *BACKEND_INTERFACE],
    ),
    "emulator-best": ("test_gpu.py", ["backends/gpu/*", "backends/cuda/*", "tests/gpu/emulator/*"]),
    "emulator-portable": ("test_gpu.py", ["backends/cuda/families/warp_panels_fp4.cu"]),
    "gfx1201-best": ("test_hip.py", ["backends/hip/*", "tests/hip/emulator/*"]),
    "gfx950-best": ("test_hip.py", ["backends/hip/*scaled_*"]),
    "lavapipe-best": ("test_vulkan.py", ["backends/vulkan/*"]),
}
KERNELS = ("backends/*.cu", "backends/*.cuh", "backends/*.hip", "backends/vulkan/shaders/*")


def selftests_for(changes: Changes) -> list[str]:
    of_path = {
        path: name for name, (_, code) in SELFTESTS.items() for path in changes.matching(*code)
    }
    return sorted(set(of_path.values()))


def node_of(selftest: str) -> str:
    """The test's name for pytest."""
    parameters = "" if selftest == "cpu" else f"[{selftest}]"
    return f"tests/e2e/{SELFTESTS[selftest][0]}::test_selftest{parameters}"


def images_for(changes: Changes) -> Images:
    amd = [name.removesuffix("-best") for name in selftests_for(changes) if name.startswith("gfx")]
    # No emulator runs most of backends/cuda, so compiling it is its only quick check.
    return {"cuda": None if changes.matching("backends/cuda/*") else [], "hip": amd}


def has_only_kernels(changes: Changes) -> bool:
    return bool(changes.paths) and changes.paths == set(changes.matching(*KERNELS))
