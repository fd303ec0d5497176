"""Replies, on a model with random weights."""

import asyncio
import json
import math
import threading
from pathlib import Path
from typing import Literal

import numpy as np
import pydantic
import pytest
import sparkinfer
from sparkinfer import End, EndReason, InvalidArgumentError, Raw, Text, _header

HELLO = [{"role": "user", "content": "Hello"}]
SHORT = {"max_tokens": 24, "seed": 5, "ignore_end": True}
ENDLESS = {"seed": 5, "ignore_end": True}


def test_a_reply_is_the_programs(chat, tiny_model, cli):
    sampling = {
        "temperature": 1.3,
        "top_k": 30,
        "top_p": 0.8,
        "min_p": 0.02,
        "repetition_penalty": 1.2,
        "presence_penalty": 0.3,
        "frequency_penalty": 0.1,
        "penalty_window": 9,
        "seed": 2**63 + 1,
        "max_tokens": 60,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sampling.items()]
    output = cli("run", tiny_model, "--backend", "cpu", "--prompt", "Hello", "--json", *flags)
    *expected, end = map(json.loads, output.stdout.rstrip("\n").split("\n"))

    reply = chat.send("Hello", **sampling)
    events = list(reply)
    texts = [event.text for event in events if isinstance(event, Text)]
    assert texts == [event["text"] for event in expected if event["type"] == "text"]
    assert isinstance(events[0], sparkinfer.PromptProgress)
    assert reply.result().text == "".join(texts)
    assert reply.result().end is events[-1] is reply.poll()
    assert events[-1].counts.generated_tokens == end["generated_tokens"]
    assert events[-1].counts.prompt_tokens == end["prompt_tokens"]


def test_a_str_continues_the_conversation(chat):
    first = chat.send("Hello", **SHORT).result()
    second = chat.send("More", **SHORT).result()
    assert [m["content"] for m in chat.messages] == ["Hello", first.text, "More", second.text]
    assert second.end.counts.reused_tokens >= first.end.counts.prompt_tokens
    assert chat.send(HELLO, reuse=False, **SHORT).result().end.counts.reused_tokens == 0


def test_nuls_in_text_and_stops(chat):
    assert chat.send(HELLO, max_tokens=3, logit_bias={0: 1000}).result().text == "\0\0\0"
    stopped = chat.send(HELLO, max_tokens=9, logit_bias={0: 1000}, stop=["\0x", "\0\0"]).result()
    assert (stopped.end.reason, stopped.end.counts.generated_tokens) == (EndReason.STOP_STRING, 2)


def test_logprobs_follow_the_logits(model, chat):
    with model.context() as context:
        logits = context.eval([1, 2, 3])[0].astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits)
    best = np.argsort(-expected)[:3].tolist()
    options = {"temperature": 0, "max_tokens": 1, "logit_bias": {best[0]: -math.inf}}
    (event,) = chat.send(Raw([1, 2, 3]), top_logprobs=3, **options).result().logprobs
    assert (event.token, list(event.top)) == (best[1], best)
    assert event.text == model.detokenize([best[1]])
    assert list(event.top.values()) == pytest.approx(expected[best], abs=1e-5)
    assert event.logprob == event.top[best[1]]


class Paint(pydantic.BaseModel, extra="forbid"):
    colour: Literal["red", "grün"]
    coats: int = pydantic.Field(ge=1, le=3)


def test_a_pydantic_class_is_a_schema(chat):
    result = chat.send(HELLO, schema=Paint, seed=1, max_tokens=400).result()
    assert result.parse(Paint).model_dump() == result.json()
    with pytest.raises(sparkinfer.CutShortError, match="TOKEN_LIMIT"):
        chat.send(HELLO, schema=Paint, max_tokens=2).result().parse(Paint)


def test_a_named_tool_is_called(chat):
    functions = [{"name": name, "parameters": Paint.model_json_schema()} for name in ("a", "b")]
    tools = [{"type": "function", "function": function} for function in functions]
    template = (Path(__file__).parents[2] / "testdata" / "tools.jinja").read_text()
    options = {"chat_template": template, "seed": 1, "max_tokens": 400}
    result = chat.send(HELLO, tools=tools, tool_choice=tools[1], **options).result()
    call = result.tool_calls[0]
    assert (call.name, result.end.reason) == ("b", EndReason.TOOL_CALLS)
    Paint.model_validate(call.arguments)
    assert chat.messages[-1]["tool_calls"][0]["id"] == call.id != ""


def test_reasoning_is_apart_from_the_answer(chat):
    template = "{{ messages[0].content }}{% if add_generation_prompt %}<think>\n{% endif %}"
    options = {"chat_template": template, "logit_bias": {ord("z"): 1000}}
    result = chat.send(HELLO, think_budget=3, max_tokens=30, **options).result()
    assert result.reasoning == "zzz"
    assert set(result.text) == {"z"}


def test_old_turns_are_dropped_on_request(tiny_model):
    messages = [{"role": role, "content": "#" * 30} for role in ["user", "assistant"] * 3] + HELLO
    with sparkinfer.Model(tiny_model, context_length=128) as model, model.chat() as chat:
        with pytest.raises(sparkinfer.ContextFullError):
            chat.send(messages)
        assert chat.send(messages, drop_oldest=True, **SHORT).result().end.counts.dropped_messages


def test_fork_save_and_load(model, chat, synth, tmp_path):
    chat.send("Hello", **SHORT).result()
    path = tmp_path / "é.chat"
    chat.save(path)
    with chat.fork() as fork, model.chat() as reopened:
        reopened.load(path)
        assert fork.messages == reopened.messages == sparkinfer.read_messages(path) == chat.messages
        results = [each.send("More", **SHORT).result() for each in (chat, fork, reopened)]
    assert results[0] == results[1] == results[2]
    assert results[0].end.counts.reused_tokens > 0
    with pytest.raises(sparkinfer.BadChatFileError):
        chat.load(__file__)
    with pytest.raises(sparkinfer.StateMismatchError):
        sparkinfer.Model(synth("tiny-qwen3")).chat().load(path)


def first_text(events):
    for event in events:
        if isinstance(event, Text):
            return event.text


def test_leaving_a_loop_cancels_or_stops(chat):
    reply = chat.send(HELLO, **ENDLESS)
    text = first_text(reply)
    assert chat.messages == HELLO
    assert (reply.result().text, reply.result().end.reason) == (text, EndReason.CANCELLED)
    first_text(chat.send(HELLO, keep_partial=True, **ENDLESS))
    assert chat.messages[-1]["content"] == text


@pytest.mark.parametrize(("method", "count"), [("cancel", 1), ("stop", 2)])
def test_another_thread_halts(chat, method, count):
    for event in chat.send(HELLO, **ENDLESS):
        if isinstance(event, Text):
            threading.Thread(target=getattr(chat, method)).start()
    assert (event.reason, len(chat.messages)) == (EndReason.CANCELLED, count)


def test_one_reply_at_a_time(chat):
    with chat.send(HELLO, **ENDLESS) as old:
        with pytest.raises(sparkinfer.BusyError):
            chat.send(HELLO)
        assert old.poll(None)
    chat.send(HELLO, **ENDLESS)  # dropped at once
    new = chat.send(HELLO, **SHORT)
    old.cancel()
    assert new.result().end.reason == EndReason.TOKEN_LIMIT


def test_unknown_events_are_skipped(chat, monkeypatch):
    real_next = sparkinfer._library.lib.chat_next

    def newer_next(chat, timeout, event, error):
        status = real_next(chat, timeout, event, error)
        if event.kind == _header.EventKind.TEXT:
            event.kind = 99
        event.end_reason = 99
        return status

    monkeypatch.setattr(sparkinfer._library.lib, "chat_next", newer_next)
    *events, end = chat.send(HELLO, **SHORT)
    assert {type(event) for event in events} == {sparkinfer.PromptProgress}
    assert end.reason.name == "UNKNOWN_99"


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        (HELLO, {"max_tokens": 2**32}, InvalidArgumentError, "max_tokens is out of range"),
        (HELLO, {"seed": -1}, InvalidArgumentError, "seed is out of range"),
        (HELLO, {"temperature": math.nan}, InvalidArgumentError, "temperature"),
        (HELLO, {"temperature": "1"}, TypeError, "temperature must be a number"),
        (HELLO, {"logit_bias": {2**32: 1}}, InvalidArgumentError, "token is out of range"),
        (HELLO, {"stop": [None]}, TypeError, "stop string must be a str"),
        (HELLO, {"think": "off"}, TypeError, "think must be"),
        (HELLO, {"tool_choice": "any"}, InvalidArgumentError, "auto, none, required"),
        (HELLO, {"max_token": 1}, TypeError, "unknown option 'max_token'"),
        (HELLO, {"chat_template": "{% if %}"}, sparkinfer.TemplateError, "line 1"),
        ("\udc80", {}, InvalidArgumentError, "lone surrogate"),
        ([{"role": "user", "content": 1}], {}, InvalidArgumentError, r"\[0\].content"),
        (Raw([]), {}, InvalidArgumentError, "empty"),
    ],
)
def test_a_bad_request_changes_nothing(chat, prompt, options, error, words):
    chat.send(HELLO, **SHORT).result()
    before = chat.messages
    with pytest.raises(error, match=words):
        chat.send(prompt, **options)
    assert chat.messages == before


def test_async_chats_give_what_each_gives_alone(model):
    def send(seed):
        return model.chat().send(HELLO, max_tokens=300, ignore_end=True, seed=seed)

    async def stream(seed):
        return "".join([event.text async for event in send(seed) if isinstance(event, Text)])

    async def main():
        return await asyncio.gather(*map(stream, range(4))), await send(0)

    texts, result = asyncio.run(main())
    assert texts == [send(seed).result().text for seed in range(4)]
    assert result.text == texts[0]


def test_a_waiting_task_is_cancelled_with_its_reply(chat):
    async def main():
        reply = chat.send(Raw([1] * 60000))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reply, 0.02)
        assert (await reply).end.reason == EndReason.CANCELLED

    asyncio.run(main())


def test_leaving_an_async_loop_frees_the_chat_at_once(chat):
    async def main():
        reply = chat.send(HELLO, **ENDLESS)
        async for _ in reply:
            break
        return [event async for event in chat.send(HELLO, **SHORT)][-1]

    end = asyncio.run(main())
    assert isinstance(end, End) and end.reason == EndReason.TOKEN_LIMIT
