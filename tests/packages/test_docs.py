"""Runs each C, Python and Go example of the README and the docs, with the names it assumes."""

import re
import sys

import pytest
from outside import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BINDING = "sparkinfer.invalid/sparkinfer"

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


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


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


@pytest.mark.parametrize("code", examples("python"))
def test_python(code, folder, libdir):
    env = {
        "PYTHONPATH": ROOT / "bindings/python",
        "SPARKINFER_LIBRARY": libdir / "libsparkinfer.so",
    }
    check_printed(
        code, run(sys.executable, "-c", PYTHON.replace("EXAMPLE", code), env=env, cwd=folder)
    )


@pytest.mark.parametrize("code", examples("go"))
def test_go(code, folder, libdir):
    (folder / "main.go").write_text(GO.replace("EXAMPLE", code))
    (folder / "go.mod").write_text(
        f"module example\ngo 1.24\nrequire {BINDING} v0.0.0\n"
        f"replace {BINDING} => {ROOT}/bindings/go\n"
    )
    env = {"PKG_CONFIG_PATH": libdir / "pkgconfig", "GOPROXY": "off", "GOWORK": "off"}
    run("go", "build", "-mod=mod", "-ldflags", f"-r {libdir}", env=env, cwd=folder)
    check_printed(code, run("./example", cwd=folder))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
