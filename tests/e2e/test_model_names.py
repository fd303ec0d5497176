"""Names of models that need no network: a folder with one GGUF file, and Ollama's store."""

import hashlib
import json
import re
import shutil
import subprocess

import pytest
import sparkinfer as binding
from hub_fixtures import split_gguf, tiny

MODEL_LAYER = "application/vnd.ollama.image.model"


@pytest.fixture
def architecture(sparkinfer):
    def run(name, **env):
        result = sparkinfer("info", name, "--backend", "cpu", "--context", 16, "--json", env=env)
        return json.loads(result.stdout)["architecture"]

    return run


def test_a_folder_stands_for_its_one_gguf(architecture, sparkinfer, tiny_model, tmp_path):
    shutil.copy(tiny_model, tmp_path / "Tiny-Q4_K_M.gguf")
    for name in ["mmproj-F16.gguf", "mtp-Tiny.gguf", "._Tiny-Q4_K_M.gguf", "config.json"]:
        (tmp_path / name).write_text("{}")
    assert architecture(tmp_path) == "llama"

    shutil.copy(tiny_model, tmp_path / "Tiny-Q8_0.gguf")
    choices = f"name one:\n  {tmp_path}/Tiny-Q4_K_M.gguf\n  {tmp_path}/Tiny-Q8_0.gguf\n"
    assert sparkinfer("info", tmp_path, status=1).stderr.endswith(choices)


def test_a_folder_may_hold_a_split_gguf(architecture, tmp_path):
    for name, contents in split_gguf(tiny()).items():
        (tmp_path / name).write_bytes(contents)
    assert architecture(tmp_path) == "llama"


def pull(store, manifest, model, types=(MODEL_LAYER,)):
    """Lays a model out as Ollama does, and gives its file."""
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    path = store / "manifests" / manifest
    for folder in [path.parent, store / "blobs"]:
        folder.mkdir(parents=True, exist_ok=True)
    layers = [{"mediaType": "application/vnd.ollama.image.license", "digest": "sha256:" + "0" * 64}]
    layers += [{"mediaType": kind, "digest": f"sha256:{digest}"} for kind in types]
    path.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    return shutil.copy(model, store / "blobs" / f"sha256-{digest}")


def test_ollama_names(architecture, tiny_model, hybrid, tmp_path, monkeypatch):
    store = tmp_path / ".ollama" / "models"
    pull(store, "registry.ollama.ai/library/tiny/latest", tiny_model)
    pull(store, "registry.ollama.ai/library/tiny/1b-q4_K_M", hybrid)
    pull(store, "registry.ollama.ai/owner/tiny/latest", hybrid)
    pull(store, "hf.co/owner/Tiny-GGUF/Q4_K_M", tiny_model)
    for name, expected in {
        "tiny": "llama",
        "Tiny:1b-q4_k_m": "qwen35moe",
        "owner/tiny": "qwen35moe",
        "hf.co/owner/Tiny-GGUF:Q4_K_M": "llama",
    }.items():
        assert architecture(f"ollama:{name}", HOME=tmp_path, OLLAMA_MODELS=None) == expected

    monkeypatch.setenv("OLLAMA_MODELS", str(store))
    with binding.Model("ollama:owner/tiny", backend="cpu", context_length=16) as model:
        assert model.info.architecture == "qwen35moe"
    drafted = {"backend": "cpu", "context_length": 16, "draft": "model"}
    by_name = binding.plan_memory("ollama:tiny", draft_path="ollama:tiny", **drafted)
    assert by_name == binding.plan_memory(tiny_model, draft_path=tiny_model, **drafted)


def test_the_library_reads_no_environment(program):
    library = program.parent.parent / "lib" / "libsparkinfer.so"
    imported = subprocess.check_output(["nm", "-D", "--undefined-only", library], text=True)
    assert "malloc" in imported and not re.search(r"[ _](getenv|environ)\b", imported)


@pytest.mark.parametrize(
    ("name", "is_hinted"),
    [
        ("llama3.2:3b", True),
        ("mistral", True),
        ("owner/model:q4", True),
        ("model.gguf", False),
        ("./mistral", False),
        ("models/mistral", False),
    ],
)
def test_a_missing_file_may_be_an_ollama_name(sparkinfer, name, is_hinted):
    message = sparkinfer("info", name, status=1).stderr
    assert "No such file" in message
    assert (f"write 'ollama:{name}'" in message) == is_hinted


@pytest.mark.parametrize(
    ("name", "types", "words"),
    [
        ("tiny:2b", [MODEL_LAYER], "Ollama has no model 'tiny:2b' in"),
        ("../library/tiny", [MODEL_LAYER], "Ollama has no model"),
        ("tiny:", [MODEL_LAYER], "not of the form"),
        ("tiny", [], "names no GGUF file"),
        ("tiny", [MODEL_LAYER, "application/vnd.ollama.image.adapter"], "LoRA adapter"),
    ],
)
def test_an_ollama_name_that_cannot_be_used(sparkinfer, tiny_model, tmp_path, name, types, words):
    pull(tmp_path, "registry.ollama.ai/library/tiny/latest", tiny_model, types)
    result = sparkinfer("info", f"ollama:{name}", env={"OLLAMA_MODELS": tmp_path}, status=1)
    assert words in result.stderr


def test_logits_do_not_replace_a_model_under_another_name(sparkinfer, tiny_model, tmp_path):
    blob = pull(tmp_path, "registry.ollama.ai/library/tiny/latest", tiny_model)
    beside = shutil.copy(tiny_model, tmp_path / "tiny.gguf")
    for name, file in [("ollama:tiny", blob), (tmp_path, beside)]:
        flags = ["--tokens", "-", "--out", file]
        env = {"OLLAMA_MODELS": tmp_path}
        result = sparkinfer("logits", name, *flags, stdin="1 2", env=env, status=1)
        assert "cannot write over" in result.stderr
        assert file.read_bytes() == tiny_model.read_bytes()
