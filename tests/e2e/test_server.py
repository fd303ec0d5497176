"""The server's endpoints, through OpenAI's own client. The weights are random, unless stated."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pydantic
import pytest
import synth_gguf
from conftest import ROOT, TEMPLATE, TOOLS
from parts import part
from served import CHAT, HELLO, Server

# OpenAI's client calls plain completions deprecated, but editors still send them.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

GREEDY = {"model": "any", "temperature": 0}
# It leaves only digits, so that a text has the tokens that made it.
DIGITS = {str(ord(digit)): 100 for digit in "0123456789"}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
FUNCTIONS = [{"name": name, "parameters": CITY} for name in ["clock", "weather"]]
CHAT_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]


class Place(pydantic.BaseModel):
    city: Literal["Berlin", "Paris", "Rome"]


@pytest.fixture(scope="module")
def model(synth):
    return synth("tiny-llama", "--type", "F32")


@pytest.fixture(scope="module")
def server(program, model):
    with Server(program, model, "--context", 1024, "--chats", 3) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.client()


@pytest.fixture(scope="module")
def thinker(program, model):
    """Its template has tools and thinking."""
    flags = ["--context", 2048, "--template", TEMPLATE, "--think-budget", 5]
    with Server(program, model, *flags, "--logit-bias", "120=100") as running:
        yield running.client()


@pytest.fixture
def events_of_run(sparkinfer, model):
    def run(*flags):
        result = sparkinfer("run", model, "--backend", "cpu", "--json", *flags)
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text")


def test_models(client, model):
    (listed,) = client.models.list()
    assert (listed.id, listed.context_length) == (model.name, 1024)
    assert client.models.retrieve(listed.id) == listed


def test_every_endpoint_gives_what_run_gives(client, events_of_run):
    flags = ["--max-tokens=12", "--seed=5", "--temperature=1.5", "--top-p=0.9", "--top-k=7"]
    options = {"model": "any", "temperature": 1.5, "top_p": 0.9}
    options["extra_body"] = {"top_k": 7, "seed": 5}
    events = events_of_run("--system", "Be brief.", "--prompt", "Hello", *flags)
    expected, counts = text_of(events), (events[-1]["prompt_tokens"], 12)

    chat = {"messages": [{"role": "developer", "content": "Be brief."}, *HELLO], **options}
    whole = client.chat.completions.create(max_completion_tokens=12, **chat)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (
        expected,
        "length",
    )
    *chunks, last = client.chat.completions.create(
        max_tokens=12, stream=True, stream_options={"include_usage": True}, **chat
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "length"]
    for usage in whole.usage, last.usage:
        assert (usage.prompt_tokens, usage.completion_tokens) == counts

    asked = {"instructions": "Be brief.", "input": "Hello", "max_output_tokens": 12, **options}
    stream = list(client.responses.create(stream=True, **asked))
    assert [event.sequence_number for event in stream] == list(range(len(stream)))
    assert "".join(e.delta for e in stream if e.type == "response.output_text.delta") == expected
    for response in client.responses.create(**asked), stream[-1].response:
        assert (response.output_text, response.status) == (expected, "incomplete")
        assert (response.usage.input_tokens, response.usage.output_tokens) == counts

    expected = text_of(events_of_run("--raw", "--prompt", "Once", *flags))
    for prompt in "Once", ["Once"], list(b"Once"):
        completion = client.completions.create(prompt=prompt, max_tokens=12, **options)
        assert completion.choices[0].text == expected


def test_stop_strings_and_banned_tokens(client):
    def ask(**options):
        return client.chat.completions.create(messages=HELLO, max_tokens=20, **GREEDY, **options)

    text = ask(logit_bias=DIGITS).choices[0].message.content
    stopped = ask(logit_bias=DIGITS, stop=text[-3:]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == (text.split(text[-3:])[0], "stop")
    banned = ask(logit_bias=DIGITS | {str(ord(text[0])): -100})
    assert text[0] not in banned.choices[0].message.content


def test_log_probabilities(client, events_of_run):
    bias = ",".join(f"{token}=100" for token in DIGITS)
    flags = ["--temperature=0", "--max-tokens=4", "--logprobs=2", f"--logit-bias={bias}"]

    def expected(*prompt):
        events = [e for e in events_of_run(*prompt, *flags) if e["type"] == "logprobs"]
        return [(e["spelling"], e["logprob"], [t["logprob"] for t in e["top"]]) for e in events]

    def found(entries):
        return [(e.token, e.logprob, [t.logprob for t in e.top_logprobs]) for e in entries]

    options = {"top_logprobs": 2, "extra_body": {"logit_bias": DIGITS}, **GREEDY}
    chat = client.chat.completions.create(messages=HELLO, logprobs=True, max_tokens=4, **options)
    response = client.responses.create(input="Hello", max_output_tokens=4, **options)
    assert found(chat.choices[0].logprobs.content) == expected("--prompt", "Hello")
    assert found(response.output[0].content[0].logprobs) == expected("--prompt", "Hello")

    plain = client.completions.create(
        prompt="Once", logprobs=2, max_tokens=4, logit_bias=DIGITS, **GREEDY
    ).choices[0]
    pairs = list(zip(plain.logprobs.tokens, plain.logprobs.token_logprobs, strict=True))
    assert pairs == [entry[:2] for entry in expected("--raw", "--prompt", "Once")]
    assert plain.logprobs.text_offset == [0, 1, 2, 3]


def test_log_probabilities_have_the_bytes_of_a_split_character(client):
    options = {"logprobs": True, "top_logprobs": 20, "extra_body": {"regex": "😀"}, **GREEDY}
    entries = client.chat.completions.create(messages=HELLO, **options).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "😀"
    assert len(entries) > 1
    for other in entries[0].top_logprobs:
        assert other.token == bytes(other.bytes).decode(errors="replace")


def test_reasoning_is_apart_from_the_answer(thinker):
    chat = {"messages": HELLO, "logprobs": True, "extra_body": {"regex": "x{3}"}, **GREEDY}
    whole = thinker.chat.completions.create(reasoning_effort="high", **chat)
    message = whole.choices[0].message
    assert (message.reasoning_content, message.content) == ("xxxxx", "xxx")
    assert [entry.token for entry in whole.choices[0].logprobs.content] == list("xxx")
    assert whole.usage.completion_tokens_details.reasoning_tokens >= 5
    deltas = [c.choices[0].delta for c in thinker.chat.completions.create(stream=True, **chat)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "xxxxx"
    silent = thinker.chat.completions.create(reasoning_effort="none", **chat).choices[0].message
    assert not hasattr(silent, "reasoning_content")

    with thinker.responses.stream(input="Hello", extra_body={"regex": "x{3}"}, **GREEDY) as stream:
        reasoning, answer = stream.get_final_response().output
    assert (reasoning.content[0].text, answer.content[0].text) == ("xxxxx", "xxx")


def test_a_tool_round_has_one_prompt_on_both_endpoints(thinker):
    options = {"tools": CHAT_TOOLS, **GREEDY}
    choice = {"type": "function", "function": {"name": "weather"}}
    chunks = list(
        thinker.chat.completions.create(messages=HELLO, tool_choice=choice, stream=True, **options)
    )
    (streamed,) = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    first = thinker.chat.completions.create(messages=HELLO, tool_choice=choice, **options).choices[
        0
    ]
    (call,) = first.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Oslo"},
    )
    assert (streamed.index, streamed.function.arguments) == (0, call.function.arguments)
    assert first.finish_reason == chunks[-1].choices[0].finish_reason == "tool_calls"
    messages = [*HELLO, first.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    chat = thinker.chat.completions.create(messages=messages, max_tokens=1, **options)

    options["tools"] = [{"type": "function", **function} for function in FUNCTIONS]
    choice = {"type": "function", "name": "weather"}
    with thinker.responses.stream(input=HELLO, tool_choice=choice, **options) as stream:
        output = stream.get_final_response().output
    assert [item.type for item in output] == ["reasoning", "function_call"]
    assert (output[1].name, output[1].arguments) == ("weather", call.function.arguments)
    result = {"type": "function_call_output", "call_id": output[1].call_id, "output": "Rain"}
    usage = thinker.responses.create(
        input=[*HELLO, *output, result], max_output_tokens=1, **options
    ).usage
    assert usage.input_tokens == chat.usage.prompt_tokens


def test_template_variables_and_an_open_message(program, model, tmp_path):
    (tmp_path / "template").write_text(
        "{{ reasoning_effort }}{{ extra }}{{ messages[-1].content }}"
    )
    with Server(program, model, "--template", tmp_path / "template", "--var", "extra=1") as server:
        asked = [{"role": "user", "content": "00"}]  # a digit or a capital is one token

        def length(**fields):
            body = server.post(CHAT, {"messages": asked, "max_tokens": 1} | fields).body
            return body["usage"]["prompt_tokens"]

        assert length() == len("100")
        assert length(reasoning_effort="LOW") == len("LOW100")
        assert length(chat_template_kwargs={"extra": "123"}) == len("12300")
        opened = [*asked, {"role": "assistant", "content": "7"}]
        assert length(messages=opened, continue_final_message=True) == len("17")


def test_a_request_changes_the_servers_default_for_thinking(program, model):
    flags = ["--template", TEMPLATE, "--var", "enable_thinking=false", "--logit-bias", "120=100"]
    with Server(program, model, "--context", 256, *flags) as server:

        def thinks(**fields):
            body = server.post(CHAT, {"messages": HELLO, "max_tokens": 2} | fields).body
            return "reasoning_content" in body["choices"][0]["message"]

        assert not thinks()
        assert thinks(reasoning_effort="high")
        assert thinks(chat_template_kwargs={"enable_thinking": True})


@pytest.mark.parametrize(
    ("flag", "words"), [("--var=no=1", 'no variable "no"'), ("--logit-bias=9999=1", "vocabulary")]
)
def test_it_does_not_start_with_a_flag_that_every_request_would_fail_on(
    sparkinfer, model, flag, words
):
    assert words in sparkinfer("serve", model, "--port=0", "--backend=cpu", flag, status=1).stderr


def test_a_suffix_fills_the_middle(program, sparkinfer, tmp_path):
    model = synth_gguf.build(synth_gguf.preset("tiny-llama", ["layers=1"]), None)
    model.meta["tokenizer.ggml.tokens"][-3:] = [
        f"<|fim_{x}|>" for x in ["prefix", "suffix", "middle"]
    ]
    with (tmp_path / "model.gguf").open("wb") as file:
        synth_gguf.write(model, file, 1)
    gap = [tmp_path / "model.gguf", "--prefix", "def f(", "--suffix", "): pass"]
    prompt = sparkinfer("prompt", *gap).stdout
    assert prompt == "<|fim_prefix|>def f(<|fim_suffix|>): pass<|fim_middle|>"
    expected = sparkinfer("run", *gap, "--backend=cpu", "--temperature=0", "--max-tokens=16").stdout
    with Server(program, gap[0]) as server:
        for asked in {"prompt": "def f(", "suffix": "): pass"}, {"prompt": prompt}:
            filled = server.client().completions.create(**asked, **GREEDY)
            assert filled.choices[0].text + "\n" == expected


def test_a_request_goes_to_the_chat_that_holds_its_conversation(client):
    system = {"role": "system", "content": "Be brief. " * 20}
    talks = [[system, {"role": "user", "content": name * 30}] for name in "abc"]

    def go_on(talk):
        reply = client.chat.completions.create(
            messages=talk, max_tokens=4, logit_bias=DIGITS, **GREEDY
        )
        talk += [reply.choices[0].message, {"role": "user", "content": "More."}]
        return reply.usage

    held = [go_on(talk).total_tokens for talk in talks]
    for index in 1, 2, 0, 0, 2:
        usage = go_on(talks[index])
        assert usage.prompt_tokens_details.cached_tokens == held[index] - 1
        held[index] = usage.total_tokens


def test_replies_that_run_together_or_queue_are_as_they_are_alone(client):
    def ask(number):
        messages = [{"role": "user", "content": str(number)}]
        reply = client.chat.completions.create(messages=messages, max_tokens=40, **GREEDY)
        return reply.choices[0].message.content

    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(ask, range(12))) == list(map(ask, range(12)))


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///x"}}]}]
RESULT = {"type": "function_call_output", "call_id": "1"}


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        (CHAT, {"temprature": 0}, "temprature is not a field"),
        (CHAT, {"n": 2}, "n is supported only as 1"),
        (CHAT, {"top_p": 2}, "top_p must be from 0 to 1"),
        (CHAT, {"max_tokens": 2**64 - 1}, "max_tokens must be from"),
        (CHAT, {"stream": "yes"}, "stream must be true or false"),
        (CHAT, {"stop": [1]}, "stop must be"),
        (CHAT, {"choices": []}, "choices is empty"),
        (CHAT, {"logit_bias": {"a": 1}}, "logit_bias.a is not a token"),
        (CHAT, {"top_logprobs": 1}, "needs logprobs"),
        (CHAT, {"messages": None}, "messages is missing"),
        (CHAT, {"messages": [1]}, "messages[0] must be an object"),
        (CHAT, {"messages": IMAGE}, "only text"),
        (CHAT, {"tools": CHAT_TOOLS}, "template"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.schema is missing"),
        (CHAT, {"stream_options": {"every": 1}}, "stream_options.every is not a field"),
        ("/v1/completions", {"prompt": ["a", "b"]}, "one string"),
        ("/v1/completions", {"prompt": "a", "echo": True}, "echo"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, "middle"),
        ("/v1/responses", {"input": "a", "previous_response_id": "x"}, "whole conversation"),
        ("/v1/responses", {"input": "a", "tools": [{"type": "web_search"}]}, "tools[0].type"),
        ("/v1/responses", {"input": [{"type": "item_reference"}]}, "input[0].type"),
        ("/v1/responses", {"input": [{"role": "user", "text": "a"}]}, "content is missing"),
        ("/v1/responses", {"input": [RESULT | {"content": "a"}]}, "input[0].output is missing"),
        ("/v1/responses", {"input": [HELLO[0] | {"tool_calls": [{}]}]}, "input[0].tool_calls"),
    ],
)
def test_a_field_that_cannot_be_used_is_refused_by_name(server, path, fields, words):
    response = server.post(path, ({"messages": HELLO} if path == CHAT else {}) | fields)
    assert response.status == 400 and words in response.body["error"]["message"]


def test_fields_that_do_not_matter(server):
    fields = {"user": "a", "store": False, "n": 1, "audio": None, "stop": [], "max_tokens": 1}
    for choice in "none", "auto":
        no_tools = {"tools": [], "tool_choice": choice, "parallel_tool_calls": False}
        assert server.post(CHAT, {"messages": HELLO} | fields | no_tools).status == 200
    assert server.post("/v1/completions", {"prompt": "a", "suffix": ""} | fields).status == 200


def test_a_prompt_that_is_too_long_fails_before_its_stream_begins(client):
    long = [{"role": "user", "content": "#" * 2000}, {"role": "assistant", "content": ""}, *HELLO]
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(messages=long, stream=True, **GREEDY)
    assert raised.value.code == "context_length_exceeded"
    cut = client.responses.create(input=long, truncation="auto", max_output_tokens=1, **GREEDY)
    assert cut.usage.input_tokens < 100


@part("slow")
def test_an_idle_chat_gives_up_its_memory_to_a_request(program, sparkinfer, dense):
    plan = sparkinfer("info", dense, "--plan", "--json", "--chats", 3, "--backend", "cpu").stdout
    budget = json.loads(plan)["device_bytes"]  # for three times 8,192 tokens
    with Server(program, dense, "--chats", 2, "--memory", budget) as server:

        def reused(token):
            usage = server.client().completions.create(prompt=[token] * 13_000, **GREEDY).usage
            return usage.prompt_tokens_details.cached_tokens

        assert [reused(token) for token in (1, 1, 2, 1)] == [0, 12_999, 0, 0]


@part("slow")
def test_a_trained_model(program, real_model):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    template = ROOT / "bindings" / "testdata" / "tools.jinja"
    with Server(program, real_model, "--context", 1024, "--template", template) as server:
        client = server.client()
        reply = client.chat.completions.create(messages=question, **GREEDY).choices[0]
        assert "Paris" in reply.message.content and reply.finish_reason == "stop"
        parsed = client.chat.completions.parse(messages=question, response_format=Place, **GREEDY)
        assert parsed.choices[0].message.parsed == Place(city="Paris")
        response = client.responses.parse(input=question, text_format=Place, **GREEDY)
        assert response.output_parsed == Place(city="Paris")
        tools = {"tools": [openai.pydantic_function_tool(Place)], "tool_choice": "required"}
        called = client.chat.completions.parse(messages=question, **tools, **GREEDY).choices[0]
        assert isinstance(called.message.tool_calls[0].function.parsed_arguments, Place)


def test_the_benchmark_reports_each_case(program, model):
    command = [sys.executable, TOOLS / "bench_server.py", program, model, "--streams", "1,3"]
    command += ["--generate", "8", "--repeat", "1", "--", "--backend", "cpu"]
    _, *rows = subprocess.check_output(command, text=True).splitlines()
    cases = [[endpoint, count] for endpoint in ["completions", "chat"] for count in "13"]
    assert [row.split()[:2] for row in rows] == cases
