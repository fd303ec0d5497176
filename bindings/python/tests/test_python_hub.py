"""hf: names, against a hub that the test itself serves on the loopback interface."""

import json
import os
from pathlib import Path

import pytest
from e2e.mock_hub import REPOSITORY, MockHub

REPO = f"hf:{REPOSITORY}"
FETCH = """
    import sys
    for name in sys.argv[1:]:
        try:
            path = sparkinfer.fetch_model(name.removesuffix("?"), name.endswith("?"))
            print(str(path).split("a" * 40)[1])
        except sparkinfer.Error as error:
            print(type(error).__name__, repr(str(error)))
"""
SHARDS = ["model-1.safetensors", "model-2.safetensors"]
INDEX = json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}).encode()
FOLDER = ["config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors.index.json"]
PARTS = ["split/m-00001-of-00002.gguf", "split/m-00002-of-00002.gguf"]


@pytest.fixture
def hub():
    names = [*FOLDER, *SHARDS, *PARTS, "split/mmproj.gguf", "two/a.gguf", "two/b.gguf", "other.bin"]
    files = {name: name.encode() for name in names} | {FOLDER[-1]: INDEX}
    with MockHub(files) as server:
        yield server


@pytest.fixture
def run(python, hub, tmp_path):
    """With none of the user's own settings, so that nothing leaves the machine."""
    theirs = [n for n in os.environ if n.startswith(("HF_", "HUGGING")) or "proxy" in n.lower()]
    env = dict.fromkeys(theirs) | {
        "HF_HOME": tmp_path,
        "HF_ENDPOINT": hub.url,
        "HF_HUB_DISABLE_PROGRESS_BARS": 1,
        "HF_HUB_DISABLE_TELEMETRY": 1,
    }
    return lambda script, *args, **more: python(script, *args, env=env | more).splitlines()


def downloaded(hub):
    return {name for name, _ in hub.downloads() if name in hub.files}


def test_only_the_needed_files_are_fetched_and_then_cached(run, hub):
    hub.listings = []
    assert run(FETCH, f"{REPO}?") == [""]
    assert downloaded(hub) == set(FOLDER[:3])
    names = [REPO, f"{REPO}/{SHARDS[0]}", f"{REPO}/{PARTS[1]}"]
    assert run(FETCH, *names) == ["", "", f"/{PARTS[0]}"]
    assert downloaded(hub) == {FOLDER[-1], *SHARDS, *PARTS}

    *paths, absent = run(FETCH, *names, f"{REPO}/split", f"{REPO}/two/a.gguf", HF_HUB_OFFLINE=1)
    assert paths == ["", "", f"/{PARTS[0]}", f"/{PARTS[0]}"]
    assert "HF_HUB_OFFLINE" in absent
    assert not hub.seen
    hub.status = 403
    assert run(FETCH, REPO) == [""]


def test_a_mirror_may_say_that_a_file_is_absent_with_a_plain_404(run, hub):
    hub.is_mirror = True
    folder, absent = run(FETCH, REPO, f"{REPO}/none.gguf")
    assert folder == "" and downloaded(hub) == {*FOLDER, *SHARDS}
    assert "has no file none.gguf" in absent


def test_choosing_a_gguf_and_wrong_names(run):
    expected = {
        f"{REPO}/split/": f"/{PARTS[0]}",
        f"{REPO}/two": rf"name one:\n  {REPO}/two/a.gguf\n  {REPO}/two/b.gguf",
        f"{REPO}/none": "found no model",
        f"{REPO}/none.gguf": "has no file none.gguf",
        f"{REPO}/../a.gguf": "not a file name inside",
        "hf:owner/other": "FileError",
        "hf:owner": "not of the form",
    }
    for line, words in zip(run(FETCH, *expected), expected.values(), strict=True):
        assert words in line


def test_a_model_loads_by_name(run, hub, tiny_model):
    hub.files = {"model.gguf": Path(tiny_model).read_bytes()}
    assert run(f"print(sparkinfer.Model('{REPO}').info.architecture)") == ["llama"]


def test_progress_covers_all_the_weights_and_can_stop_a_download(run, hub):
    hub.files |= {name: name.encode() * 20_000 for name in SHARDS}
    script = f"""
        def stop(done, total):
            raise KeyError(done)
        try:
            sparkinfer.fetch_model("{REPO}", progress=stop)
        except KeyError as error:
            print(error)
        for _ in range(2):
            reports = []
            sparkinfer.fetch_model("{REPO}", progress=lambda *report: reports.append(report))
            print(repr(reports).replace("(", "[").replace(")", "]"))
    """
    stopped_at, reports, once_cached = map(json.loads, run(script))
    total = sum(len(hub.files[name]) for name in SHARDS)
    assert (SHARDS[0], stopped_at) in hub.downloads()
    assert reports == sorted(reports) and stopped_at < reports[0][0] < total / 2
    assert {report[1] for report in reports} == {total} and reports[-1][0] == total
    assert once_cached == []
