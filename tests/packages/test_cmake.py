"""The installed prefix, and the library as part of another CMake project, as the docs have it."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from outside import (
    GREEDY_RUN,
    HERE,
    IMAGES,
    ROOT,
    cmake_build,
    files_in,
    images_in,
    needed_libraries,
    run,
)
from pages import blocks
from parts import part

FINDING, ADDING, SHIPPING = blocks("cmake")
APP = """
cmake_minimum_required(VERSION 3.22)
project(app VERSION 7 LANGUAGES C)
add_executable(app ask.c)
"""


def write_app(folder, lines):
    shutil.copy(HERE / "app/ask.c", folder)
    (folder / "CMakeLists.txt").write_text(APP + lines)
    return folder


def test_the_program_runs_from_a_moved_prefix(prefix, libdir, check_answer):
    command = [prefix / "bin/sparkinfer", *GREEDY_RUN]
    check_answer(*command, library=libdir, before_question=["--prompt"])


def test_no_installed_file_points_back_at_the_build(prefix, libdir, build_dir):
    texts = [path.read_text() for path in libdir.glob("*/**/*") if path.is_file()]
    binaries = [prefix / "bin/sparkinfer", *libdir.glob("*.so")]
    texts += [run("readelf", "--dynamic", binary) for binary in binaries]
    for place in (ROOT, build_dir, prefix.with_name("first")):
        assert not [text for text in texts if str(place) in text]


def test_find_package_and_bundling(prefix, libdir, check_answer, tmp_path):
    source = write_app(tmp_path, FINDING + SHIPPING)
    cmake_build(source, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    check_answer(tmp_path / "build/app", library=libdir)

    bundle = tmp_path / "my bundle"
    run("cmake", "--install", tmp_path / "build", "--prefix", bundle)
    check_answer(bundle / "bin/app", library=bundle / "lib")


def test_pkg_config_and_a_linked_library(libdir, version, check_answer, tmp_path):
    env = {"PKG_CONFIG_PATH": libdir / "pkgconfig"}
    assert run("pkg-config", "--modversion", "sparkinfer", env=env).strip() == version
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "sparkinfer", env=env))
    run("cc", HERE / "app/ask.c", *flags, "-o", tmp_path / "ask")
    soname = f"libsparkinfer.so.{version.split('.')[0]}"
    assert soname in needed_libraries(tmp_path / "ask")

    # The modules are beside the library, and not beside this link to it.
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / soname).symlink_to(libdir / soname)
    check_answer(tmp_path / "ask", library=libdir, env={"LD_LIBRARY_PATH": "links"})


def test_a_plain_build_takes_every_image(repository, rebuild, tmp_path):
    run("cmake", "-S", repository, "-B", tmp_path, *rebuild[0])
    lists = "".join(path.read_text() for path in tmp_path.glob("backends/*/images.cpp"))
    assert set(re.findall(r"X\((\w+)_row_matmul\)", lists)) == IMAGES


@part("packages")
def test_an_install_has_every_image(libdir):
    assert images_in(libdir) == IMAGES


@pytest.mark.parametrize("required", ["ON", "OFF"])
def test_a_module_that_cannot_be_built_fails_where_it_is_required(repository, tmp_path, required):
    (tmp_path / "vulkan").mkdir()
    (tmp_path / "vulkan/vulkan_core.h").write_text("/* Too old. */")
    options = [
        f"-DSPARKINFER_VULKAN_INCLUDE={tmp_path}",
        "-DSPARKINFER_CUDA=OFF",
        "-DSPARKINFER_HIP=OFF",
    ]
    command = ["cmake", "-S", repository, "-B", tmp_path / "build", *options]
    result = subprocess.run(
        [*command, f"-DSPARKINFER_REQUIRE_MODULES={required}"], capture_output=True, text=True
    )
    assert (result.returncode != 0) == (required == "ON")
    assert "the Vulkan module cannot be built" in " ".join((result.stdout + result.stderr).split())


def compile_flags(build, file_name):
    commands = json.loads((build / "compile_commands.json").read_text())
    command = next(entry["command"] for entry in commands if entry["file"].endswith(file_name))
    words = shlex.split(command)
    return words[1 : words.index("-o")]


@part("packages")
def test_add_subdirectory(repository, rebuild, check_answer, tmp_path):
    options, env = rebuild
    build = repository / "build-app"
    options = [*options, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DSPARKINFER_VULKAN=OFF"]
    # The kernels lie deeper in this build folder, so the cache does not have them.
    options += ["-DSPARKINFER_CUDA_TARGETS=ptx", "-DSPARKINFER_HIP=OFF"]
    source = write_app(repository.parent, ADDING + "install(TARGETS app)")
    cmake_build(source, build, *options, "-DCMAKE_BUILD_TYPE=Release", env=env)
    check_answer(build / "app", library=build / "libsparkinfer/lib", without=["hip", "vulkan"])
    run("cmake", "--install", build, "--prefix", tmp_path / "installed")
    assert files_in(tmp_path / "installed") == {"bin/app"}

    # Neither side's flags harm the other, in a project with no build type and with fast maths.
    run("cmake", build, "-DCMAKE_BUILD_TYPE=", "-DCMAKE_CXX_FLAGS=-ffast-math", env=env)
    assert compile_flags(build, "ask.c") == [f"-I{repository}/include"]
    ours = compile_flags(build, "boundary.cpp")
    assert ours.index("-fno-fast-math") > ours.index("-ffast-math")
    assert any(flag.startswith("-O") for flag in ours)
