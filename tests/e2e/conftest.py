"""Fixtures for the tests that drive the built program.

SPARKINFER_BUILD names the build folder; the default is build-test/.
"""

import functools
import os
import resource
import subprocess
from pathlib import Path

import pytest
from model_cache import synthetic_model
from parts import pytest_addoption, pytest_collection_modifyitems  # noqa: F401

pytest.register_assert_rewrite("backend_checks", "range_checks")

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPARKINFER_BUILD", ROOT / "build-test")).resolve()
MODELS = BUILD / "tests" / "model-cache"
TOOLS = ROOT / "tests" / "tools"
TEMPLATE = ROOT / "tests" / "chat_files" / "drops_thinking.jinja"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ADDRESS_SPACE = 1 << 30


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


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
def synth():
    """Gives the path of a model with random weights, for arguments of synth_gguf.py.

    All tests and runs share the file, so a test that changes it needs a copy.
    """
    return functools.partial(synthetic_model, MODELS)


@pytest.fixture(scope="session")
def selftest(request, sparkinfer):
    """Runs the self-test with these flags, and gives what it logged."""

    def run(*flags, env=None):
        flags += ("--only", request.config.getoption("selftest_only"))
        result = sparkinfer("selftest", *flags, env=env, timeout=1800, status=None)
        *checks, summary = result.stdout.splitlines() or [result.stderr]
        failures = [check for check in checks if not check.startswith("ok")]
        assert not failures and result.returncode == 0, "\n".join([*failures, result.stderr])
        assert checks and summary == f"{len(checks)} passed, 0 failed"
        return result.stderr

    return run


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
        pytest.skip("there are no public files: SPARKINFER_PUBLIC_FILES is not set")
    return Path(os.environ["SPARKINFER_PUBLIC_FILES"])
