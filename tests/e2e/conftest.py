"""Fixtures for the tests that drive the built program.

SPARKINFER_BUILD names the build folder; the default is build/.
"""

import functools
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("backend_checks")

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "tests" / "tools"
TEMPLATE = ROOT / "tests" / "chat_files" / "drops_thinking.jinja"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ADDRESS_SPACE = 1 << 30


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker ends alone with one."""
    items.sort(key=lambda item: not item.name.startswith(("test_selftest", "test_a_fault_is")))


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("SPARKINFER_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session", autouse=True)
def library(build_dir):
    """The one that the Python binding takes."""
    path = build_dir / "lib" / "libsparkinfer.so"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARKINFER_LIBRARY", str(path))
        yield path


@pytest.fixture(scope="session")
def program(build_dir):
    path = build_dir / "bin" / "sparkinfer"
    if not path.exists():
        pytest.fail(f"{path} is missing: build it, or set SPARKINFER_BUILD", pytrace=False)
    return path


@pytest.fixture(scope="session")
def sparkinfer(program):
    """Runs the program and checks its exit status, unless `status` is None.

    `stdin` is text or bytes. `env` changes the environment, where None removes a variable.
    The result's `stdout` and `stderr` are text with their line ends as written.
    """

    def run(*args, stdin="", env=None, status=0, timeout=600, **options):
        environment = {**os.environ, **(env or {})}
        result = subprocess.run(
            [program, *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env={name: str(value) for name, value in environment.items() if value is not None},
            capture_output=True,
            timeout=timeout,
            **options,
        )
        result.stdout = result.stdout.decode()
        result.stderr = result.stderr.decode(errors="replace")
        assert status in (None, result.returncode), f"exit {result.returncode}: {result.stderr}"
        return result

    return run


@pytest.fixture(scope="session")
def synth(tmp_path_factory):
    """Gives the path of a model with random weights, for arguments of synth_gguf.py."""

    @functools.cache
    def make(preset, *args):
        path = tmp_path_factory.mktemp("model") / f"{preset}.gguf"
        subprocess.run([sys.executable, TOOLS / "synth_gguf.py", preset, path, *args], check=True)
        return path

    return make


@pytest.fixture(scope="session")
def tiny_model(synth):
    return synth("tiny-llama")


@pytest.fixture(scope="session")
def dense(synth):
    return synth("tiny-llama", "--set", "layers=1")


@pytest.fixture(scope="session")
def hybrid(synth):
    from backend_checks import SMALL_HYBRID, sized  # which imports this module

    return synth("tiny-qwen35moe", *sized(**SMALL_HYBRID))


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small published model, downloaded by Hugging Face's own client."""
    from huggingface_hub import snapshot_download

    files = ["config.json", "generation_config.json", "*token*.json", "model.safetensors"]
    return Path(snapshot_download(REAL_MODEL, allow_patterns=files))


@pytest.fixture(scope="session")
def public():
    """Publishers' vocabularies and templates, which are kept outside the project."""
    if "SPARKINFER_PUBLIC_FILES" not in os.environ:
        pytest.skip("SPARKINFER_PUBLIC_FILES names no folder of vocabularies and templates")
    return Path(os.environ["SPARKINFER_PUBLIC_FILES"])
