"""Fixtures for the tests of what users install. SPARKINFER_BUILD names a finished build."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from e2e.conftest import build_dir, real_model, synth  # noqa: F401
from outside import MODULES, QUESTION, ROOT, run
from parts import pytest_addoption, pytest_collection_modifyitems  # noqa: F401


@pytest.fixture(scope="session")
def settings(build_dir):
    """The variables of the build's CMake cache."""
    cache = (build_dir / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^([\w-]+):\w+=(.*)$", cache, re.MULTILINE))


@pytest.fixture(scope="session")
def version(settings):
    return settings["CMAKE_PROJECT_VERSION"]


@pytest.fixture(scope="session")
def modules(build_dir):
    return {path.name for path in (build_dir / "lib").glob(MODULES)}


@pytest.fixture(scope="session")
def prefix(build_dir, tmp_path_factory):
    """An installation that has been moved since it was made."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def libdir(prefix, settings):
    return prefix / settings["CMAKE_INSTALL_LIBDIR"]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A Git repository of the working tree, with uncommitted changes, alone in its parent."""
    folder = tmp_path_factory.mktemp("project") / "libsparkinfer"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init")
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Copy the working tree")
    return folder


@pytest.fixture(scope="session")
def rebuild(settings, tmp_path_factory):
    """CMake options and an environment with which another build reuses this one's compiled code.

    The cache sees relative paths, so that build's folder must also lie directly in its source.
    """
    names = ["CMAKE_CXX_COMPILER", "CMAKE_CXX_FLAGS_RELEASE", "SPARKINFER_WERROR"]
    names += ["CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_CUDA_COMPILER_LAUNCHER"]
    # The copies have no .venv, where the tools may be.
    names += ["SPARKINFER_NVCC", "SPARKINFER_CUDA_INCLUDE", "SPARKINFER_REQUIRE_MODULES"]
    names += ["SPARKINFER_GLSLC", "SPARKINFER_VULKAN_INCLUDE", "SPARKINFER_VMA_INCLUDE"]
    options = [f"-D{name}={settings[name]}" for name in names]
    return options, {"CCACHE_BASEDIR": tmp_path_factory.getbasetemp()}


@pytest.fixture
def check_answer(real_model, modules, tmp_path):
    """Runs `command MODEL QUESTION` in an empty environment, and checks the answer.

    The library and its modules must all come from the folder `library`, which has every module of
    the build but those in `without`.
    """

    def check(*command, library, env=None, before_question=(), without=()):
        result = subprocess.run(
            [*command, real_model, *before_question, QUESTION],
            env={"LD_DEBUG": "files", **(env or {})},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, re.sub(r"(?m)^ +\d+:.*\n", "", result.stderr)
        assert "Paris" in result.stdout
        paths = re.findall(r"calling init: (.*/libsparkinfer.*)", result.stderr)
        loaded = {(tmp_path / Path(path)).resolve() for path in paths}
        assert {path.parent for path in loaded} == {library.resolve()}
        expected = modules - {f"libsparkinfer-{name}.so" for name in without}
        assert {path.name for path in library.glob(MODULES)} == expected
        # The search for a device ends at the first module that has a discrete one.
        assert not expected or min(expected) in {path.name for path in loaded}

    return check
