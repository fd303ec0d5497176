"""Runs the README's and the docs' examples in code and JSON, with the names they assume."""

import json
import re
import subprocess
import sys

import pytest
from e2e.served import Server
from outside import BINDING, ROOT, go_environment, run
from pages import PAGES, blocks, examples, fences
from parts import part

C = """
#include <sparkinfer.h>
#include <stdio.h>
static int32_t on_progress(void* user, uint64_t done, uint64_t total) { return 0; }
int main(void) {
    const char* path = "model.gguf";
    sparkinfer_config config;
    sparkinfer_request request;
    sparkinfer_model* model = NULL;
    sparkinfer_chat* chat = NULL;
    sparkinfer_error* error = NULL;
    sparkinfer_config_init(&config, sizeof config);
    sparkinfer_model_load(path, SPARKINFER_NUL_TERMINATED, &config, &model, &error);
    sparkinfer_chat_create(model, &chat, &error);
    { EXAMPLE }
    fputs(sparkinfer_error_message(error), stdout);
    return error != NULL;
}
"""
# Greedy, so that a reply ends alike in every run.
PYTHON = """
import functools, pydantic, sparkinfer
sparkinfer.Chat.send = functools.partialmethod(sparkinfer.Chat.send, temperature=0)
model = sparkinfer.Model("model.gguf")
chat = model.chat()
EXAMPLE
"""
GO = f"""
package main
import ("context"; "errors"; "fmt"; "{BINDING}")
func example(ctx context.Context, chat *sparkinfer.Chat, request sparkinfer.Request) (err error) {{
    {{ EXAMPLE }}
    return nil
}}
func main() {{
    model, loading := sparkinfer.Load(context.Background(), "model.gguf", nil)
    chat, opening := model.NewChat()
    failure := example(context.Background(), chat, sparkinfer.Request{{}})
    if err := errors.Join(loading, opening, failure); err != nil {{ panic(fmt.Sprint(err)) }}
}}
"""


@pytest.fixture
def folder(tmp_path, real_model):
    (tmp_path / "model.gguf").symlink_to(real_model)
    return tmp_path


def check_printed(code, printed):
    if "EVENT_TEXT" in code or "sparkinfer.Text" in code:
        assert len(printed.split()) > 1


@pytest.mark.parametrize("code", examples("c"))
def test_c(code, folder, prefix, libdir):
    (folder / "main.c").write_text(C.replace("EXAMPLE", code))
    linking = [f"-L{libdir}", "-lsparkinfer", f"-Wl,-rpath,{libdir}"]
    run("cc", "-Werror", "main.c", f"-I{prefix}/include", *linking, cwd=folder)
    check_printed(code, run("./a.out", cwd=folder))


@pytest.mark.parametrize("code", examples("cpp"))
def test_cpp(code, folder, prefix, libdir):
    (folder / "main.cpp").write_text(code)
    linking = [f"-L{libdir}", "-lsparkinfer", f"-Wl,-rpath,{libdir}"]
    strict = ["-std=c++17", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    run("c++", *strict, "main.cpp", f"-I{prefix}/include", *linking, cwd=folder)
    check_printed(code, run("./a.out", cwd=folder))


@pytest.mark.parametrize("code", examples("python", but=["guide", "server"]))
def test_python(code, folder, libdir):
    env = {
        "PYTHONPATH": ROOT / "bindings/python",
        "SPARKINFER_LIBRARY": libdir / "libsparkinfer.so",
        "HF_HUB_CACHE": folder / "empty cache",
    }
    check_printed(
        code, run(sys.executable, "-c", PYTHON.replace("EXAMPLE", code), env=env, cwd=folder)
    )


@part("docs")
def test_the_guides_application(folder, libdir):
    (folder / "inbox.py").write_text("\n\n".join(blocks("python", [ROOT / "docs/guide.md"])))
    (folder / "a.txt").write_text("\ufeffI was charged twice. Please refund me.")
    (folder / "b.txt").write_text("Where is my parcel?")
    (folder / "b.reply").write_text("Kept")
    env = {
        "PYTHONPATH": ROOT / "bindings/python",
        "SPARKINFER_LIBRARY": libdir / "libsparkinfer.so",
    }
    command = [sys.executable, "inbox.py", "model.gguf", "."]
    printed = subprocess.check_output(command, input="Shorter.\n\n", text=True, env=env, cwd=folder)
    assert len(re.findall(r"(?m)^[ab]\.txt: (billing|delivery|other)", printed)) == 2
    _, revised, _ = printed.split("What should change? Press Enter to keep it. ")
    assert (saved := (folder / "a.reply").read_text()) and revised.startswith(saved)
    assert (folder / "b.reply").read_text() == "Kept"


@part("docs")
def test_the_servers_client(real_model, prefix):
    (code,) = blocks("python", [ROOT / "docs/server.md"])
    with Server(prefix / "bin/sparkinfer", real_model, "--temperature", 0) as server:
        code = code.replace("8080", str(server.port))
        assert "blue" in run(sys.executable, "-c", code, env={"no_proxy": "127.0.0.1"})


@pytest.mark.parametrize("code", examples("go"))
def test_go(code, folder, libdir):
    (folder / "main.go").write_text(GO.replace("EXAMPLE", code))
    (folder / "go.mod").write_text(
        f"module example\ngo 1.24\nrequire {BINDING} v0.0.0\n"
        f"replace {BINDING} => {ROOT}/bindings/go\n"
    )
    env = go_environment(libdir)
    run("go", "build", "-mod=mod", "-ldflags", f"-r {libdir}", env=env, cwd=folder)
    check_printed(code, run("./example", cwd=folder))


@pytest.mark.parametrize("message", examples("json"))
def test_json_is_a_message(message, folder, prefix):
    (folder / "messages").write_text(f"[{message}]")
    (folder / "template").write_text("{{ messages[0] | tojson }}")
    files = ["--messages", "messages", "--template", "template"]
    seen = run(prefix / "bin/sparkinfer", "prompt", "model.gguf", *files, cwd=folder)
    assert json.loads(seen).keys() >= json.loads(message).keys()


def test_no_kind_of_block_is_left_out():
    """test_docs_shell.py has the shell's blocks, and test_cmake.py has CMake's."""
    tested = {"c", "cpp", "python", "go", "json", "sh", "cmake"}
    others = [(page.stem, kind) for page in PAGES for kind, _ in fences(page) if kind not in tested]
    assert others == [("architecture", ""), ("models", "")]  # a diagram, and formulas


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
