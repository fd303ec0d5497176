"""Builds and runs programs as a user would, outside the checkout."""

import os
import re
import subprocess
import zlib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
QUESTION = "What is the capital of France?"
GREEDY_RUN = ["run", "--temperature", "0", "--max-tokens", "16"]
BINDING = "sparkinfer.invalid/sparkinfer"
MODULES = "libsparkinfer-*.so"
IMAGES = {"80", "89", "90a", "100f", "120f", "ptx"} | {
    chip + form for chip in ["gfx950", "gfx1200", "gfx1201"] for form in ["", "_plain"]
}
SEARCH_PATHS = re.compile(
    r"SPARKINFER_.*|(LD_LIBRARY|LIBRARY|PKG_CONFIG|CMAKE_PREFIX)_PATH|(C|PYTHON)PATH|VIRTUAL_ENV"
)


def run(*command, env=None, cwd=None):
    """Runs a tool without the variables that could lead it to this checkout."""
    inherited = {k: v for k, v in os.environ.items() if not SEARCH_PATHS.fullmatch(k)}
    result = subprocess.run(
        list(map(str, command)),
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def cmake_build(source, build, *options, env=None):
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options, env=env)
    run("cmake", "--build", build, env=env)


def go_environment(libdir):
    return {
        "PKG_CONFIG_PATH": libdir / "pkgconfig",
        # Go's cache would otherwise keep what pkg-config said of an earlier run's prefix.
        "CGO_CPPFLAGS": f"-DPREFIX={zlib.crc32(bytes(libdir))}",
        "GOPROXY": "off",
        "GOWORK": "off",
    }


def needed_libraries(binary):
    return re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", binary))


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def images_in(modules):
    """The names of the device images in a folder's CUDA and HIP modules."""
    code = b"".join((modules / f"libsparkinfer-{name}.so").read_bytes() for name in ["cuda", "hip"])
    return {name.decode() for name in re.findall(rb"\0(\w+)_row_matmul(?=\0)", code)} & IMAGES
