"""SPARKINFER_BUILD names the build folder; the default is build-test/."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import sparkinfer
from e2e import conftest as shared

build_dir = shared.build_dir
program = shared.program
cli = shared.sparkinfer
real_model = shared.real_model
synth = shared.synth
tiny_model = shared.tiny_model


@pytest.fixture(scope="session", autouse=True)
def library(build_dir):
    path = build_dir / "lib" / "libsparkinfer.so"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARKINFER_LIBRARY", str(path))
        sparkinfer.library_version()
    return path


@pytest.fixture(scope="session")
def model(tiny_model):
    """Its context is so long that a reply without a limit outlasts any test."""
    with sparkinfer.Model(tiny_model, backend="cpu", threads=1, context_length=65536) as model:
        yield model


@pytest.fixture
def chat(model):
    with model.chat() as chat:
        yield chat


@pytest.fixture(scope="session")
def python(library, tiny_model):
    """Runs a script or a file in a new interpreter, which must end well and quietly."""
    package = Path(sparkinfer.__file__).parents[1]

    def run(script, *args, env=None, **options):
        if isinstance(script, str):
            prelude = f"import sparkinfer\nMODEL = {str(tiny_model)!r}\n"
            command = ["-c", prelude + textwrap.dedent(script)]
        else:
            command = [script]
        environment = {"SPARKINFER_LIBRARY": library, "PYTHONPATH": package, **(env or {})}
        result = subprocess.run(
            [sys.executable, "-X", "faulthandler", *command, *args],
            env={k: str(v) for k, v in (os.environ | environment).items() if v is not None},
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
