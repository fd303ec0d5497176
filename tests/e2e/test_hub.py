"""hf: downloads, against a hub that the test itself serves on the loopback interface."""

# It imports fixtures.
# ruff: noqa: F811

import fcntl
import json
import os
import ssl
import subprocess

import pytest
from hub_fixtures import FOLDER, GGUF, REPO, blob, cache, environment, hub, sharded_folder, weights  # noqa: F401
from huggingface_hub import hf_hub_download, scan_cache_dir
from mock_hub import REPOSITORY, MockHub
from parts import part


@pytest.fixture
def load(sparkinfer, environment):
    """Loads a model and gives the program's notices."""

    def run(model, status=0, **env):
        flags = ["--backend", "cpu", "--context", 16]
        return sparkinfer("info", model, *flags, env=environment | env, status=status).stderr

    return run


def test_a_file_is_downloaded_once(load, hub, blob, weights):
    notices = load(GGUF)
    assert "downloading model.gguf" in notices and "\r" not in notices
    assert blob.read_bytes() == weights
    assert hub.downloads() == [("model.gguf", 0)]
    assert load(GGUF) == ""
    assert len(hub.seen) == 1 and hub.downloads() == []


@pytest.mark.parametrize("prefix", ["", "small ü/"])
def test_a_folder_brings_its_shards_and_needs_no_listing(load, hub, prefix):
    needed = {prefix + name: data for name, data in sharded_folder().items()}
    hub.files, hub.listings = needed | {prefix + "pytorch_model.bin": b"other weights"}, []
    load(f"{REPO}/{prefix}")
    assert sorted(hub.downloads()) == sorted((name, 0) for name in needed)
    load(f"{REPO}/{prefix}")
    assert len(hub.seen) == 1
    load(f"{REPO}/{prefix}", HF_HUB_OFFLINE="1")


def test_a_prompt_needs_no_weights(sparkinfer, environment, load, hub):
    hub.files = sharded_folder()
    assert sparkinfer("prompt", REPO, "--prompt", "a", env=environment).stdout == "[a]"
    assert not [name for name, _ in hub.downloads() if "safetensors" in name]
    assert "no whole copy" in load(REPO, status=1, HF_HUB_OFFLINE="1")


def test_a_split_gguf_brings_all_its_parts(load, hub):
    parts = [f"q/m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
    hub.files = {name: name.encode() for name in parts}
    message = load(f"{REPO}/{parts[1]}", status=1)
    assert hub.downloads() == [(name, 0) for name in parts]
    assert f"{parts[0]}': not a GGUF file" in message


def test_an_hfq_file_is_fetched_by_its_name(load, hub):
    hub.files = {"model.mq4-xt": b"HFQM" + bytes(4)}
    assert "model.mq4-xt': HFQ version 0" in load(f"{REPO}/model.mq4-xt", status=1)


def test_a_repository_of_gguf_files(load, hub, weights):
    hub.files |= {"mmproj-F16.gguf": b"", "config.json": b"{}"}
    load(REPO)
    load(REPO, HF_HUB_OFFLINE="1")
    hub.files["other.gguf"] = weights
    message = load(REPO, status=1)
    assert GGUF in message and f"{REPO}/other.gguf" in message


def test_the_cache_is_shared_with_huggingface_hub(load, hub, cache, weights):
    hub.files["second.gguf"] = weights + bytes(32)
    load(GGUF)
    ours = hf_hub_download(REPOSITORY, "model.gguf", cache_dir=cache, local_files_only=True)
    assert os.path.getsize(ours) == len(weights)
    for name in hub.files:
        hf_hub_download(REPOSITORY, name, cache_dir=cache, endpoint=hub.url, token=False)
    load(f"{REPO}/second.gguf")
    assert [name for name, _ in hub.downloads() if name.endswith(".gguf")] == list(hub.files)
    scan = scan_cache_dir(cache)
    assert scan.warnings == [] and [repo.nb_files for repo in scan.repos] == [2]


def test_a_new_commit_reuses_unchanged_files(load, hub, cache):
    load(GGUF)
    hub.commit = "b" * 40
    load(GGUF)
    assert len(hub.downloads()) == 1
    assert (cache / FOLDER / "refs" / "main").read_text() == hub.commit


def test_broken_connections_are_resumed(load, hub, blob, weights):
    hub.break_after = lambda start: 300_000
    load(GGUF)
    assert hub.downloads() == [("model.gguf", start) for start in range(0, len(weights), 300_000)]
    assert blob.read_bytes() == weights


@part("slow")
def test_a_stopped_download_resumes_in_the_next_run(load, hub, blob, weights):
    hub.break_after = lambda start: 0 if start else 1000
    assert "run again to resume" in load(GGUF, status=1)
    assert not blob.exists()
    assert "no whole copy" in load(GGUF, status=1, HF_HUB_OFFLINE="1")
    hub.break_after, hub.seen = lambda start: None, []
    load(GGUF)
    assert hub.downloads() == [("model.gguf", 1000)]
    assert blob.read_bytes() == weights


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("kept", [1000, 10_000_000])
def test_a_spoilt_partial_file_is_replaced(load, hub, blob, weights, ranges, kept):
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".incomplete").write_bytes(bytes(kept))
    hub.ranges = ranges
    load(GGUF)
    assert [path.read_bytes() for path in blob.parent.iterdir()] == [weights]


@pytest.mark.parametrize(
    ("spoil", "words"), [(lambda data: data[::-1], "hash"), (lambda data: data + b"!", "longer")]
)
def test_wrong_bytes_never_look_whole(load, hub, blob, spoil, words):
    hub.spoil, hub.ranges = spoil, False
    assert words in load(GGUF, status=1)
    assert not blob.exists()


def test_a_failed_update_keeps_the_old_copy_usable(load, hub, weights):
    load(GGUF)
    hub.commit, hub.files["model.gguf"] = "b" * 40, weights + bytes(32)
    hub.spoil = lambda data: data[::-1]
    load(GGUF, status=1)
    load(GGUF, HF_HUB_OFFLINE="1")


def test_the_cache_serves_when_the_hub_cannot(load, hub):
    assert "HF_HUB_OFFLINE" in load(GGUF, status=1, HF_HUB_OFFLINE="true")
    assert hub.seen == []
    hub.status = 503
    assert "503" in load(GGUF, status=1)
    hub.status = None
    load(GGUF)
    hub.status = 503
    assert "using the cached copy" in load(GGUF)
    hub.__exit__()
    assert "using the cached copy" in load(GGUF)


def test_a_download_waits_for_the_lock(program, environment, cache, hub, blob, weights):
    lock = cache / ".locks" / FOLDER / f"{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    env = {name: str(value) for name, value in (os.environ | environment).items() if value}
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        waiting = subprocess.Popen([program, "info", GGUF], env=env, stderr=subprocess.PIPE)
        assert b"waiting" in waiting.stderr.readline()
        blob.parent.mkdir(parents=True)
        blob.write_bytes(weights)
    waiting.communicate()
    assert waiting.returncode == 0 and hub.downloads() == []


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_where_the_cache_is(load, tmp_path, variable, below):
    load(GGUF, **{variable: "~/my caché"})
    assert (tmp_path / "my caché" / below / FOLDER / "refs" / "main").exists()


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(load, hub, cache, source):
    hub.token = "made-up-for-this-test"
    assert "HF_TOKEN" in load(GGUF, status=1)
    if source == "file":
        cache.mkdir(parents=True)
        (cache.parent / "token").write_text(hub.token + "\r\n")
    with MockHub(hub.files) as hub.storage:
        load(GGUF, HF_TOKEN=hub.token if source == "variable" else None)
        assert [(seen.method, seen.authorization) for seen in hub.storage.seen] == [("GET", None)]


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(load, hub, variable):
    with MockHub(hub.files) as proxy:
        load(GGUF, **{variable: proxy.url})
        assert hub.seen == [] and proxy.downloads() == [("model.gguf", 0)]
        load(GGUF, NO_PROXY="127.0.0.1", **{variable: proxy.url})
        assert hub.seen and not proxy.seen


@pytest.mark.parametrize(
    "variable", ["SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]
)
def test_certificates(load, hub, tmp_path, variable):
    certificate, key = tmp_path / "hub.pem", tmp_path / "hub.key"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-out", certificate, "-keyout", key], check=True)
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub(hub.files, tls) as secure:
        assert "certificate" in load(GGUF, status=1, HF_ENDPOINT=secure.url)
        trusted = tmp_path if variable == "SSL_CERT_DIR" else certificate
        load(GGUF, HF_ENDPOINT=secure.url, **{variable: trusted})


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("hf:", "hf:owner/repo"),
        ("hf:owner", "hf:owner/repo"),
        ("hf:../model", "hf:owner/repo"),
        (f"{REPO}/../model.gguf", "not a file name"),
        (f"{REPO}/absent.gguf", "has no file absent.gguf"),
        (f"{REPO}/absent", "found no model"),
        ("hf:owner/absent", "check the name"),
    ],
)
def test_bad_references(load, model, words):
    assert words in load(model, status=1)


def test_an_index_cannot_name_a_file_outside_its_folder(load, hub):
    index = json.dumps({"weight_map": {"a": "../../elsewhere"}}).encode()
    hub.files = sharded_folder() | {"model.safetensors.index.json": index}
    assert "not a file name" in load(REPO, status=1)
    assert not any("elsewhere" in name for name, _ in hub.downloads())
