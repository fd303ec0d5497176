"""A Go module that requires the binding, and links the installed library."""

import shutil

from outside import BINDING, HERE, go_environment, run
from parts import part

pytestmark = part("packages")


def test_a_go_module(repository, libdir, check_answer, tmp_path):
    shutil.copy(HERE / "app/ask.go", tmp_path)
    env = go_environment(libdir)
    replacement = f"{BINDING}={repository}/bindings/go"
    for arguments in (
        ["mod", "init", "ask"],
        ["mod", "edit", "-require", f"{BINDING}@v0.0.0", "-replace", replacement],
        ["vet"],
        ["build", "-ldflags", f"-r {libdir}"],
    ):
        run("go", *arguments, env=env, cwd=tmp_path)
    check_answer(tmp_path / "ask", library=libdir)
