"""The jobs that make the full tier out of CI's, and the paths whose change brings each into CI.

A test joins a job by its CTest label, or by the pytest mark `part("NAME")` of tests/parts.py.
"""

from dataclasses import dataclass
from pathlib import Path

from .changes import Changes, project_files


@dataclass(frozen=True)
class Job:
    summary: str
    paths: tuple[str, ...]
    needs_every_image: bool = False


# What runs every job.
HARNESS = (
    "tests/runner/steps.py",
    "tests/runner/builds.py",
    "tests/parts.py",
    "tests/e2e/conftest.py",
)
BACKEND_INTERFACE = ("src/base/device.h", "src/base/plan.h", "src/base/common/*")
# What decides the work that any backend is given, and how it is judged.
BACKEND_WORK = (
    *BACKEND_INTERFACE,
    "src/plan/*",
    "src/exec/*",
    "src/conformance/*",
    "tests/e2e/backend_checks.py",
    "tests/e2e/families.py",
    "tests/e2e/gemma3.py",
    "tests/golden/*",
    "tests/tools/check_golden.py",
)
DEVICE_CODE = ("backends/gpu/*", "backends/cuda/*", "backends/hip/*")
CPU_CODE = ("backends/cpu/*", "src/base/blocks/*", "tests/cpu/*")
BUILD_RULES = ("CMakeLists.txt", "cmake/*", "backends/*CMakeLists.txt", "backends/*.cmake")

JOBS = {
    "images": Job(
        "every CUDA and HIP image compiles, passes its audit, and goes to the right cards",
        (*BACKEND_INTERFACE, *DEVICE_CODE, "tests/hip/*", "tests/gpu/*"),
        needs_every_image=True,
    ),
    "gpu": Job(
        "the tests that need a real GPU",
        (*BACKEND_WORK, *DEVICE_CODE, "backends/vulkan/*", "tests/gpu/*"),
        needs_every_image=True,
    ),
    "cuda": Job(
        "the rest of the tests under the CUDA emulator",
        (
            *BACKEND_WORK,
            "backends/gpu/*",
            "backends/cuda/*",
            "src/runtime/placement*",
            "tests/gpu/*",
        ),
    ),
    "hip": Job(
        "the rest of the tests of both AMD targets",
        (*BACKEND_WORK, "backends/gpu/*", "backends/hip/*", "tests/hip/*", "tests/gpu/emulator/*"),
        needs_every_image=True,
    ),
    "vulkan": Job(
        "the rest of the tests on lavapipe",
        (
            *BACKEND_WORK,
            "backends/vulkan/*",
            "backends/gpu/[iI]mages*",
            "tests/vulkan/*",
            "tests/e2e/vulkan_scenes.py",
        ),
    ),
    "cpu": Job(
        "the self-test of emulated AVX-512 and AMX, and of NEON under QEMU",
        (
            *BACKEND_WORK,
            *CPU_CODE,
            "src/base/platform/cpu_*",
            "src/base/platform/instruction_sets.cpp",
        ),
    ),
    "ranks": Job(
        "the goldens over several ranks, and the host's memory beside its plan",
        ("src/split/*", "src/plan/*", "src/runtime/placement*", "src/runtime/engine*"),
    ),
    "faults": Job(
        "every call of each fault sweep",
        ("src/*.cpp", "src/*.h", "backends/*.cpp", "backends/*.h", "tests/faults/*"),
    ),
    "packages": Job(
        "every way to package and link the library, and the desktop sample",
        (*BUILD_RULES, "pyproject.toml", "include/*", "samples/desktop/*", "tests/packages/*"),
        needs_every_image=True,
    ),
    "docs": Job(
        "every example in the docs",
        (
            "docs/*",
            "CONTRIBUTING.md",
            "include/*",
            "bindings/*",
            "samples/cli/*",
            "tests/tools/*",
            "tests/packages/test_docs*",
        ),
        needs_every_image=True,
    ),
    "sanitize": Job(
        "the unit tests and the fuzzers' inputs under AddressSanitizer and UBSan",
        ("src/*.cpp", "src/*.h", "backends/cpu/*", "tests/fuzz/*", "CMakePresets.json"),
    ),
    "threads": Job(
        "the tests of concurrency under ThreadSanitizer",
        (
            "src/api/*",
            "src/chat/chat.*",
            "src/chat/event_queue.*",
            "src/base/platform/*",
            "src/runtime/*",
            "src/split/*",
            "CMakePresets.json",
        ),
    ),
}
# The sanitizers' jobs run other parts' tests again, so no test belongs to them.
MARKED_JOBS = [name for name in JOBS if name not in ("sanitize", "threads")]


def files_with_tests_of(root: Path, job: str) -> list[str]:
    """The files that mark a pytest test for the job."""
    files = project_files(root, "tests/e2e/test_*.py", "tests/packages/*.py")
    return [name for name in files if f'part("{job}")' in (root / name).read_text()]


def touched_jobs(root: Path, changes: Changes) -> dict[str, str]:
    """Gives each job that the changes call for, with one of the paths that do."""
    touched = {
        name: changes.matching(*job.paths, *HARNESS, *files_with_tests_of(root, name))
        for name, job in JOBS.items()
    }
    return {name: paths[0] for name, paths in touched.items() if paths}
