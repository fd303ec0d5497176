"""A Go module that requires the binding, and links the installed library."""

import shutil

from outside import HERE, run

BINDING = "sparkinfer.invalid/sparkinfer"


def test_a_go_module(repository, libdir, check_answer, tmp_path):
    shutil.copy(HERE / "app/ask.go", tmp_path)
    env = {"PKG_CONFIG_PATH": libdir / "pkgconfig", "GOPROXY": "off", "GOWORK": "off"}
    replacement = f"{BINDING}={repository}/bindings/go"
    for arguments in (
        ["mod", "init", "ask"],
        ["mod", "edit", "-require", f"{BINDING}@v0.0.0", "-replace", replacement],
        ["vet"],
        ["build", "-ldflags", f"-r {libdir}"],
    ):
        run("go", *arguments, env=env, cwd=tmp_path)
    check_answer(tmp_path / "ask", library=libdir)
