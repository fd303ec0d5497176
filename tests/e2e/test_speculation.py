"""Drafters through the program and the Python package; tests/speculation has the details."""

import json
from dataclasses import replace

import pytest
from backend_checks import SMALL_PRESETS, sized
from conftest import ROOT, TEMPLATE
from sparkinfer import Model, PromptProgress

CPU = ["--backend", "cpu", "--threads", 1]
# Among so few tokens lookup finds matches, and random weights are sometimes right.
FEW_TOKENS = ["--logit-bias", "97=40,98=40,99=40", "--temperature", 2, "--seed", 3]
SCHEMA = {"type": "array", "items": {"enum": ["aaaa", "abab"]}, "minItems": 6, "maxItems": 6}
COPY = ROOT / "tests" / "speculation" / "copy.txt"


@pytest.fixture(scope="module")
def hybrid(synth):
    return synth("tiny-qwen35", *sized(mtp=1, layers=4, heads=2, kv_heads=1, k_heads=1, v_heads=1))


@pytest.fixture
def run(sparkinfer):
    """Gives a reply's events, less its progress and times, and its counts of drafts."""

    def events(*arguments):
        lines = sparkinfer("run", *arguments, *CPU, "--json").stdout.splitlines()
        kept = [event for event in map(json.loads, lines) if "progress" not in event["type"]]
        del kept[-1]["prompt_seconds"], kept[-1]["generation_seconds"]
        return kept, kept[-1].pop("drafted"), kept[-1].pop("accepted")

    return events


@pytest.mark.parametrize("draft", ["ngram", "mtp", "model"])
def test_a_drafter_changes_no_event(hybrid, draft):
    requests = [
        {"logit_bias": {97: 40, 98: 40, 99: 40}, "presence_penalty": 0.5, "stop": ["abcab"]},
        {"schema": SCHEMA, "logprobs": True, "top_logprobs": 2},
        {"schema": SCHEMA, "think_budget": 5, "chat_template": TEMPLATE.read_text()},
    ]

    def replies(**options):
        results, drafted = [], 0
        with Model(hybrid, backend="cpu", threads=1, **options) as model, model.chat() as chat:
            for request in requests:
                events = list(chat.send("Hello", temperature=2, seed=3, max_tokens=60, **request))
                drafted += events[-1].counts.drafted_tokens
                results += [
                    replace(event, counts=event.counts.generated_tokens)
                    for event in events
                    if not isinstance(event, PromptProgress)
                ]
        return results, drafted

    path = hybrid if draft == "model" else None
    expected, _ = replies()
    actual, drafted = replies(draft=draft, draft_path=path, draft_width=4)
    assert actual == expected
    assert drafted > 0


def test_a_chat_file_is_the_same_with_any_drafter(run, hybrid, tiny_model, tmp_path):
    drafters = [[], ["--draft", "mtp"], ["--draft", "ngram"], ["--draft", tiny_model]]
    flags = [hybrid, "--prompt", "Hello", "--max-tokens", 30, *FEW_TOKENS]
    saved = tmp_path / "saved.chat"
    files, replies = set(), []
    for drafter in drafters:
        run(*flags, *drafter, "--save", saved)
        files.add(saved.read_bytes())
        events, drafted, _ = run(*flags, *drafter, "--load", saved)
        assert events[-1]["reused_tokens"] > 0
        assert (drafted > 0) == bool(drafter)
        replies.append(events)
    assert len(files) == 1
    assert replies == [replies[0]] * len(drafters)


@pytest.mark.parametrize("family", SMALL_PRESETS)
def test_rejected_drafts_leave_no_trace_in_any_family(run, synth, family):
    flags = [synth(*SMALL_PRESETS[family]), "--prompt", "Hello", "--max-tokens", 80, "--seed", 3]
    # A random Gemma would repeat one token, so the heat must be far above its logits.
    flags += ["--logit-bias", "97=100,98=100,99=100", "--top-k", 3, "--temperature", 50]
    events, drafted, accepted = run(*flags, "--draft", "ngram")
    assert 0 < accepted < drafted
    assert events == run(*flags)[0]


def test_lookup_is_accepted_where_a_reply_copies_its_prompt(sparkinfer, real_model):
    flags = ["--prompt", 0, "--generate", 40, "--repeat", 1, "--text", COPY]
    flags += ["--draft", "ngram", "--width", 6, "--backend", "cpu", "--json"]
    report = json.loads(sparkinfer("bench", real_model, *flags).stdout)
    assert report["accepted"] >= 20


def test_bench_counts_rounds_of_a_fixed_width(sparkinfer, hybrid):
    flags = ["--prompt", 0, "--generate", 40, "--repeat", 1, "--width", 4, "--json", *CPU]
    report = json.loads(sparkinfer("bench", hybrid, "--draft", hybrid, *flags).stdout)
    assert report["drafted"] == report["accepted"] == 30
    assert report["round_ms"] * report["decode_tok_s"] / 1000 == pytest.approx(4, rel=0.3)


def test_info_shows_the_drafter(sparkinfer, hybrid):
    def info(*flags):
        flags += ("--enable", "moe_prepared_a8w4", "--json", *CPU)
        return json.loads(sparkinfer("info", hybrid, *flags).stdout)

    plain, drafting = info(), info("--draft", "mtp")
    assert (plain["draft"], drafting["draft"]) == ("none", "mtp")
    assert drafting["draft_vocabulary_size"] == plain["vocabulary_size"]
    assert drafting["device_bytes"] >= plain["device_bytes"] + drafting["draft_bytes"]
    assert "drafter" in drafting["paths"]["moe_prepared_a8w4"]["reason"]


def test_misfits_are_refused_at_load(sparkinfer, tiny_model, synth, tmp_path):
    def refusal(*flags):
        return sparkinfer("bench", tiny_model, *flags, *CPU, status=1).stderr

    assert "MTP" in refusal("--draft", "mtp")
    assert "needs a drafter" in refusal("--width", 4)
    assert "absent.gguf" in refusal("--draft", tmp_path / "absent.gguf")
    larger = synth("tiny-llama", *sized(layers=1, vocab=640))
    assert "640 tokens, but the target's has 512" in refusal("--draft", larger)
    respelled = tmp_path / "respelled.gguf"
    one = (1).to_bytes(8, "little")
    respelled.write_bytes(
        tiny_model.read_bytes().replace(one + b"#" + one + b"$", one + b"$" + one + b"#")
    )
    assert "differs from the target's at token 35" in refusal("--draft", respelled)
