"""The hub's protocol, which the program and the Python package must both follow.

The hub is one that the test itself serves on the loopback interface.
"""

# It imports fixtures.
# ruff: noqa: F811

import json
import os
import subprocess
import sys
from email.utils import formatdate

import pytest
import synth_drafter
import synth_gguf
from conftest import ROOT
from hub_fixtures import (  # noqa: F401
    FOLDER,
    GGUF,
    MIB,
    REPO,
    blob,
    cache,
    environment,
    hub,
    large_gguf,
    sharded_folder,
    split_gguf,
    tiny,
    weights,
)
from mock_hub import REPOSITORY, MockHub
from parts import part

PAGE = (200, {"Content-Type": "text/html"}, b"<html>Please sign in</html>")
LOAD = """
import logging, os, sys, sparkinfer
from huggingface_hub import constants
logging.basicConfig()
constants.MAX_HTTP_DOWNLOAD_SIZE = int(os.environ.get("HUGE_BYTES", 1 << 40))
try:
    sparkinfer.Model(sys.argv[1], backend="cpu", context_length=16).close()
except sparkinfer.Error as error:
    print(error, file=sys.stderr)
    sys.exit(1)
"""


@pytest.fixture(params=["program", pytest.param("python", marks=part("slow"))])
def load(request, program, environment, tmp_path):
    """Loads a model by its name, and gives the notices."""

    def run(model, status=0, **env):
        command = [program, "info", model, "--backend", "cpu", "--context", "16"]
        if request.param == "python":
            command = [sys.executable, "-c", LOAD, model]
        env |= {"PYTHONPATH": ROOT / "bindings" / "python", "TMPDIR": tmp_path}
        env |= {"HF_HUB_DISABLE_PROGRESS_BARS": 1, "HF_HUB_DISABLE_TELEMETRY": 1}
        env = {
            name: str(value) for name, value in (os.environ | environment | env).items() if value
        }
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
        assert not list(tmp_path.glob("sparkinfer-*"))
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("method", "status", "headers", "wait"),
    [
        ("HEAD", 429, {"Retry-After": 1}, 1),
        ("HEAD", 429, {"RateLimit": '"resolvers";r=0;t=0', "Retry-After": 9000}, 1),
        ("HEAD", 429, {"RateLimit": '"resolvers";r=10;t=9000'}, 0.5),
        ("HEAD", 503, {"Retry-After": formatdate(0, usegmt=True)}, 0),
        ("HEAD", 502, {"Retry-After": "soon"}, 0.5),
        ("GET", 503, {"Retry-After": 0}, 0),
    ],
)
def test_a_busy_hub_is_asked_again_when_it_says(load, hub, method, status, headers, wait):
    hub.fail_next(1, method, status, headers)
    assert f"HTTP {status}; trying again in {wait} s" in load(GGUF)


def test_the_retries_have_an_end(load, hub):
    hub.status = 429
    assert "429" in load(GGUF, status=1)
    assert len(hub.seen) == 6
    hub.status_headers, hub.seen = {"Retry-After": 10**30}, []
    assert "429" in load(GGUF, status=1)
    assert len(hub.seen) == 1


def test_a_cached_model_does_not_wait_for_a_busy_hub(load, hub):
    load(GGUF)
    hub.status, hub.status_headers, hub.seen = 429, {"Retry-After": 300}, []
    assert "using the cached copy" in load(GGUF)
    assert len(hub.seen) == 1


def test_an_expired_token_does_not_keep_a_public_model_away(load, hub):
    hub.intercept = lambda seen: seen.authorization and (401,)
    notices = load(REPO, HF_TOKEN="expired-for-this-test")
    assert notices.count("refused the access token") == 1
    assert "expired-for-this-test" not in notices


def test_a_refused_token_is_named_when_the_model_needs_one(load, hub):
    hub.token = "made-up-for-this-test"
    assert "refused the access token" in load(GGUF, status=1, HF_TOKEN="another")
    hub.seen = []
    load(GGUF, status=1, HF_TOKEN=hub.token, HF_HUB_DISABLE_IMPLICIT_TOKEN=1)
    assert [seen.authorization for seen in hub.seen] == [None]


def test_the_header_is_fetched_from_storage_without_the_token(load, hub):
    hub.token, hub.files["model.gguf"] = "made-up-for-this-test", large_gguf({})
    with MockHub(hub.files) as hub.storage:
        load(GGUF, HF_TOKEN=hub.token)
        assert [seen.authorization for seen in hub.storage.seen] == [None, None]


@pytest.mark.parametrize("listing", ["tree", "revision"])
def test_a_listing_is_read_to_its_last_page(load, hub, weights, listing):
    hub.listings = [listing]
    hub.files = {f"notes-{number}.md": b"" for number in range(6)} | {"deep/last.gguf": weights}
    with MockHub({}) as behind:
        hub.origin = behind.url
        load(REPO)
        assert behind.seen == []
    hub.files = {"first.gguf": weights} | hub.files
    message = load(REPO, status=1)
    assert f"{REPO}/first.gguf" in message and f"{REPO}/deep/last.gguf" in message


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((403,), "HTTP 403"),
        ((404,), "HTTP 404"),
        (PAGE, "web page"),
        ((200, {}, b"[7]"), "some other text"),
        ((200, {}, b'{"error": "no"}'), "some other text"),
    ],
)
def test_a_failed_listing_is_named_and_the_cache_serves(load, hub, answer, words):
    hub.listings, hub.failed_listing = [], answer
    message = load(REPO, status=1)
    assert "no list of the repository's files" in message and words in message
    load(GGUF)
    assert "using the cached copy" in load(REPO)


def test_a_later_page_that_fails_is_no_shorter_list(load, hub, weights):
    hub.files["other.gguf"] = weights
    hub.intercept = lambda seen: sum(each.method == "GET" for each in hub.seen) == 2 and (403,)
    assert "HTTP 403" in load(REPO, status=1)


@pytest.mark.parametrize("longest_range", [None, 300_000])
def test_a_huge_file_comes_in_bounded_ranges(load, hub, blob, weights, longest_range):
    hub.longest_range = longest_range
    hub.intercept = lambda seen: seen.method == "GET" and seen.end is None and (400,)
    load(GGUF, HUGE_BYTES=1000)
    assert blob.read_bytes() == weights
    starts = range(0, len(weights), longest_range or len(weights))
    assert hub.downloads() == [("model.gguf", start) for start in starts]


def test_a_huge_file_with_wrong_bytes_is_deleted(load, hub, blob):
    hub.spoil = lambda data: data[::-1]
    assert "hash" in load(GGUF, status=1, HUGE_BYTES=1000)
    assert list(blob.parent.iterdir()) == []


def test_the_template_for_tools_is_fetched(sparkinfer, environment, load, hub, tmp_path):
    hub.files = sharded_folder() | {
        "additional_chat_templates/tool_use.jinja": b"{{ tools[0].function.name }}"
    }
    load(REPO)
    tools = json.dumps([{"type": "function", "function": {"name": "weather"}}])
    command = ["prompt", REPO, "--prompt", "a", "--tools", "-"]
    offline = environment | {"HF_HUB_OFFLINE": 1}
    assert sparkinfer(*command, stdin=tools, env=offline).stdout == "weather"


@pytest.mark.parametrize("field", ["etag", "commit"])
def test_answers_that_are_no_hashes_never_become_paths(load, hub, cache, field):
    setattr(hub, field, "../elsewhere")
    assert "gave no commit" in load(GGUF, status=1)
    assert not cache.exists()


def test_a_mirrors_plain_404_is_not_remembered(load, hub):
    hub.files, hub.is_mirror = sharded_folder(), True
    template = hub.files.pop("chat_template.jinja")
    load(REPO)
    hub.files["chat_template.jinja"], hub.seen = template, []
    load(REPO)
    assert hub.downloads() == [("chat_template.jinja", 0)]


def test_the_cache_serves_when_a_mirror_lacks_the_repository(load, hub):
    load(GGUF)
    hub.status = 404
    assert "using the cached copy" in load(GGUF)


def test_a_file_of_an_older_commit_stays_usable_offline(load, hub, cache, weights):
    load(GGUF)
    hub.commit, hub.files["second.gguf"] = "b" * 40, weights + bytes(32)
    load(f"{REPO}/second.gguf")
    assert "a" * 40 in load(GGUF, HF_HUB_OFFLINE=1)
    assert load(f"{REPO}/second.gguf", HF_HUB_OFFLINE=1) == ""
    (cache / FOLDER / "refs" / "experiment").write_text("a" * 40)
    assert "no whole copy" in load(GGUF, status=1, HF_HUB_OFFLINE=1)


def test_an_update_that_stops_leaves_the_old_folder_usable(load, hub):
    hub.files = sharded_folder()
    load(REPO)
    hub.commit = "b" * 40
    hub.intercept = lambda seen: seen.name == "part-3.safetensors" and (403,)
    assert "using the cached copy" in load(REPO)
    assert load(REPO, HF_HUB_OFFLINE=1) == ""


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"architectures": ["UnheardOfForCausalLM"]}, "UnheardOfForCausalLM"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
    ],
)
@pytest.mark.parametrize("is_sharded", [True, False])
def test_the_config_is_checked_before_the_weights(
    sparkinfer, environment, load, hub, change, words, is_sharded
):
    hub.files = sharded_folder() | ({} if is_sharded else {"model.safetensors": b"weights"})
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | change).encode()
    message = load(REPO, status=1)
    assert "not downloaded" in message and words in message
    assert not [name for name, _ in hub.downloads() if name.endswith(".safetensors")]


def test_a_config_beside_a_gguf_is_not_checked(load, hub):
    hub.files |= {"config.json": b'{"model_type": "unheard-of"}', "tokenizer.json": b"{}"}
    load(REPO)


@pytest.mark.parametrize(
    ("keys", "words", "fetched"),
    [
        ({"general.architecture": "unheard-of"}, "unheard-of", 4 * MIB),
        ({"tokenizer.ggml.pre": "unheard-of"}, "unheard-of", 4 * MIB),
        ({"general.description": "a" * 9 * MIB, "general.architecture": "x"}, "'x'", 16 * MIB),
    ],
    ids=["architecture", "tokenizer", "long header"],
)
def test_the_header_is_checked_before_the_weights(load, hub, cache, keys, words, fetched):
    hub.files["model.gguf"] = large_gguf(keys)
    message = load(GGUF, status=1)
    assert "not downloaded" in message and words in message and "sparkinfer-" not in message
    assert hub.furthest_byte("model.gguf") == fetched
    assert not list(cache.glob("*/blobs/*"))


@pytest.mark.parametrize("fault", ["no ranges", "broken connections"])
def test_the_header_is_checked_despite(load, hub, fault):
    hub.files["model.gguf"] = large_gguf({"general.architecture": "unheard-of"})
    hub.ranges = fault != "no ranges"
    hub.break_after = lambda start: MIB if hub.ranges else 6 * MIB
    assert "not downloaded" in load(GGUF, status=1)


@part("slow")
@pytest.mark.parametrize("preset", [name for name in synth_gguf.PRESETS if "tiny" in name])
def test_a_supported_model_passes_the_check(load, hub, preset):
    """Its header ends just short of what is fetched, so the check sees zeros for its weights."""
    hub.files["model.gguf"] = large_gguf(
        {"general.description": "a" * (4 * MIB - 40_000)}, tiny(preset)
    )
    load(GGUF)
    assert hub.downloads() == [("model.gguf", 0)] * 2
    load(GGUF)
    assert hub.downloads() == []


def test_every_part_of_a_split_file_is_checked(load, hub):
    hub.files = split_gguf(tiny())
    load(REPO)
    model = tiny()
    model.norm("unheard_of", 32)
    hub.commit, hub.files, hub.seen = "b" * 40, split_gguf(model), []
    message = load(REPO, status=1)
    assert "not downloaded" in message and "unheard_of" in message
    assert [hub.furthest_byte(name) for name in hub.files][1:] == [4 * MIB] * 2


def test_the_vocabulary_of_an_unsupported_model_is_fetched(sparkinfer, environment, hub):
    hub.files["model.gguf"] = large_gguf({"general.architecture": "unheard-of"})
    assert sparkinfer("tokenize", GGUF, "--file", "-", stdin="!", env=environment).stdout == "33\n"


@part("slow")
@pytest.mark.parametrize("name", ["drafter.gguf", "drafter"])
@pytest.mark.parametrize("kind", ["mtp", "dflash"])
def test_a_drafter_passes_the_check(sparkinfer, synth, environment, hub, tmp_path, kind, name):
    subprocess.run(
        [sys.executable, synth_drafter.__file__, kind, "tiny-qwen35", tmp_path / name], check=True
    )
    if name.endswith(".gguf"):
        hub.files = {name: (tmp_path / name).read_bytes().ljust(9 * MIB, b"\0")}
    else:
        hub.files = {
            f"{name}/{path.name}": path.read_bytes() for path in (tmp_path / name).iterdir()
        }
        hub.files[f"{name}/tokenizer.json"] = sharded_folder()["tokenizer.json"]
    flags = ["--draft", f"hf:{REPOSITORY}/{name}", "--backend", "cpu", "--context", 64]
    sparkinfer("info", synth("tiny-qwen35"), *flags, env=environment)


QUANTISED = ["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m.q8_0.gguf", "IQ4_XS/m-IQ4_XS.gguf"]


@pytest.mark.parametrize(
    ("name", "revision", "file"),
    [
        (f"{REPO}:Q4_K_M", "main", QUANTISED[0]),
        (f"hf://{REPOSITORY}@v1.0:ud-q4_k_m", "v1.0", QUANTISED[1]),
        (f"{REPO}:Q8_0@refs/pr/1", "refs/pr/1", QUANTISED[2]),
        (f"{REPO}@refs/pr/1/IQ4_XS", "refs/pr/1", QUANTISED[3]),
        (f"{REPO}/m.q8_0.gguf@{'a' * 40}", "a" * 40, QUANTISED[2]),
        (f"hf.co/{REPOSITORY}:IQ4_XS", "main", QUANTISED[3]),
        (f"https://huggingface.co/{REPOSITORY}/tree/v1.0/IQ4_XS", "v1.0", QUANTISED[3]),
        (
            f"https://huggingface.co/{REPOSITORY}/resolve/refs%2Fpr%2F1/m%2Eq8_0.gguf?download=true",
            "refs/pr/1",
            QUANTISED[2],
        ),
    ],
)
def test_a_name_picks_its_revision_and_file(load, hub, cache, weights, name, revision, file):
    hub.files = dict.fromkeys([*QUANTISED, "mmproj-Q8_0.gguf", "mtp-m-Q4_K_M.gguf"], weights)
    load(name)
    assert hub.seen[0].revision == revision
    snapshot = cache / FOLDER / "snapshots" / hub.commit
    assert list(snapshot.rglob("*.gguf")) == [snapshot / file]
    assert (cache / FOLDER / "refs" / "main").exists() == (revision == "main")
    hub.seen = []
    assert load(name, HF_HUB_OFFLINE=1) == "" and not hub.seen


def test_another_revision_in_the_cache_is_no_substitute(load):
    load(GGUF)
    assert "no whole copy" in load(f"{GGUF}@v2", status=1, HF_HUB_OFFLINE=1)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (f"{REPO}:Q4_K", f"has no Q4_K model; name one:\n  {REPO}/IQ4_XS/m-IQ4_XS.gguf\n"),
        (f"{REPO}@../main", "not of the form"),
        (f"{REPO}@v1:Q8_0@v2", "not of the form"),
        (f"{GGUF}:Q8_0", "not of the form"),
        (f"https://huggingface.co/{REPOSITORY}/discussions/1", "not of the form"),
    ],
)
def test_a_name_that_means_no_model(load, hub, weights, name, words):
    hub.files = dict.fromkeys(QUANTISED, weights)
    assert words in load(name, status=1)
