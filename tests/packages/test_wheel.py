"""The Python package, installed by pip into a new virtual environment."""

import re
import shutil
import sys

import pytest
from outside import HERE, IMAGES, images_in, needed_libraries, run
from parts import part

pytestmark = part("packages")

RUNTIMES = re.compile(r"(lib(c|m|dl|pthread|gcc_s|stdc\+\+)|ld-linux.*)\.so\.\d+")
# The test's own pip, and its cache, serve the new environments.
PIP = [sys.executable, "-m", "pip"]


@pytest.fixture
def pip_env(rebuild):
    options, env = rebuild
    return env | {"SKBUILD_CMAKE_ARGS": ";".join(options), "SKBUILD_BUILD_DIR": "build-wheel"}


@pytest.fixture
def install(pip_env, check_answer, tmp_path):
    """Installs a requirement, checks that it answers, and gives the Python and its packages."""

    def install(*arguments):
        run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
        python = tmp_path / "venv/bin/python"
        env = pip_env | {"TMPDIR": tmp_path}
        run(*PIP, "--python", python, "install", "--no-compile", *arguments, env=env, cwd=tmp_path)
        [packages] = tmp_path.glob("venv/lib/*/site-packages")
        script = shutil.copy(HERE / "app/ask.py", tmp_path)
        check_answer(python, script, library=packages / "sparkinfer/lib")
        assert images_in(packages / "sparkinfer/lib") == IMAGES
        return python, packages

    return install


def test_a_wheel(repository, pip_env, install, version, tmp_path):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository, env=pip_env)
    [wheel] = tmp_path.glob(f"sparkinfer-{version}-py3-none-linux_*.whl")
    python, packages = install(wheel)

    script = "import sparkinfer, numpy, huggingface_hub; print(*sparkinfer.library_version())"
    assert run(python, "-c", script, cwd=tmp_path).split() == version.split(".")
    assert (packages / "sparkinfer/py.typed").exists()
    for library in (packages / "sparkinfer/lib").iterdir():
        assert not [name for name in needed_libraries(library) if not RUNTIMES.fullmatch(name)]
    [notices] = packages.glob("sparkinfer-*.dist-info/licenses")
    assert "MIT" in (notices / "copyright").read_text()
    assert "Copyright" in (notices / "third-party/pcre2.txt").read_text()


def test_a_git_url(repository, install):
    install("--no-deps", f"git+{repository.as_uri()}")
