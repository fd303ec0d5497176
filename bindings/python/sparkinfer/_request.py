"""What a chat is asked for."""

from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_float, c_uint64, pointer
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, Literal, TypedDict

from . import _header as h
from ._arguments import (
    Tokens,
    choice,
    given_options,
    json_text,
    real,
    set_integers,
    set_string,
    token_array,
    utf8,
)
from ._errors import InvalidArgumentError
from ._library import lib
from ._tools import Tool, describe_tools

FLOAT_SETTINGS = [name for name, kind, *_ in h.Sampling._fields_ if kind is c_float]


@dataclass(frozen=True, slots=True)
class Raw:
    """A prompt that skips the chat template: text, with control tokens parsed, or tokens."""

    prompt: str | Tokens


@dataclass(frozen=True, slots=True)
class Completion:
    """A text for the model to go on with. With a suffix, it writes what belongs between the two."""

    prefix: str
    suffix: str | None = None


Prompt = str | Sequence[Mapping[str, Any]] | bytes | Completion | Raw
"""A user's message, a whole conversation, its JSON, or a prompt that has no template."""


class SamplingOptions(TypedDict, total=False):
    """The fields of sparkinfer_sampling. None, like absence, means the model's default."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    penalty_window: int | None
    seed: int | None
    logit_bias: Mapping[int, float] | None


class RequestOptions(SamplingOptions, total=False):
    max_tokens: int | None
    stop: str | Sequence[str] | None
    think: bool | None
    think_budget: int | None
    tools: Sequence[Tool] | str | bytes | None
    tool_choice: Literal["auto", "none", "required"] | Tool | None
    schema: object
    """A JSON Schema, its JSON, or any type that Pydantic can describe."""
    regex: str | None
    choices: Sequence[str] | None
    logprobs: bool | None
    top_logprobs: int | None
    chat_template: str | None
    variables: Mapping[str, Any] | None
    continue_last: bool | None
    one_call: bool | None
    drop_oldest: bool | None
    ignore_end: bool | None
    reuse: bool | None
    warm_only: bool | None


def make_sampling(given: Mapping[str, Any]) -> h.Sampling:
    sampling = h.Sampling()
    lib.sampling_init(sampling, sampling.size)
    set_integers(sampling, given, "top_k", "penalty_window", "seed")
    for name in FLOAT_SETTINGS:
        if name in given:
            setattr(sampling, name, real(given[name], name))
    if bias := dict(given.get("logit_bias", {})):
        sampling.bias_tokens = token_array(bias)
        sampling.bias_values = (c_float * len(bias))(*(real(v, "a bias") for v in bias.values()))
        sampling.bias_count = len(bias)
    return sampling


def _set_prompt(request: h.Request, prompt: Prompt) -> None:
    if isinstance(prompt, Completion):
        set_string(request, "prefix", utf8(prompt.prefix, "the prefix"))
        if prompt.suffix is not None:
            set_string(request, "suffix", utf8(prompt.suffix, "the suffix"))
    elif not isinstance(prompt, Raw):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        set_string(request, "messages_json", json_text(messages, "the conversation"))
    elif isinstance(prompt.prompt, str):
        set_string(request, "raw_text", utf8(prompt.prompt, "the prompt"))
    else:
        tokens = token_array(prompt.prompt)
        request.raw_tokens, request.raw_token_count = tokens, len(tokens)


def _set_texts(request: h.Request, name: str, texts: Sequence[str]) -> None:
    if isinstance(texts, str):
        raise TypeError(f"{name}s must be a list of strings, not one str")
    encoded = [utf8(text, f"a {name} string") for text in texts]
    setattr(request, f"{name}s", (c_char_p * len(encoded))(*encoded))
    setattr(request, f"{name}_lengths", (c_uint64 * len(encoded))(*map(len, encoded)))
    setattr(request, f"{name}_count", len(encoded))


def _set_tool_choice(request: h.Request, tool_choice: object) -> None:
    match tool_choice:
        case {"function": {"name": name}}:
            request.tool_choice = h.ToolChoice.REQUIRED
            set_string(request, "tool_name", utf8(name, "the tool's name"))
        case FunctionType() | MethodType():
            _set_tool_choice(request, {"function": {"name": tool_choice.__name__}})
        case Mapping():
            raise InvalidArgumentError('tool_choice names a tool as {"function": {"name": ...}}')
        case _:
            request.tool_choice = choice(h.ToolChoice, tool_choice, "tool_choice")


def _schema_json(schema: object) -> bytes:
    if not isinstance(schema, Mapping | str | bytes | bool):
        from ._schemas import schema_of

        schema = schema_of(schema)
    return json_text(schema, "the schema")


def _flags(given: Mapping[str, Any]) -> int:
    wanted = {
        h.RequestFlag.IGNORE_END: given.get("ignore_end"),
        h.RequestFlag.NO_REUSE: not given.get("reuse", True),
        h.RequestFlag.LOGPROBS: given.get("logprobs", given.get("top_logprobs")),
        h.RequestFlag.DROP_OLDEST: given.get("drop_oldest"),
        h.RequestFlag.WARM_ONLY: given.get("warm_only"),
        h.RequestFlag.CONTINUE: given.get("continue_last"),
        h.RequestFlag.ONE_CALL: given.get("one_call"),
    }
    return sum(flag for flag, is_set in wanted.items() if is_set)


def make_request(prompt: Prompt, options: Mapping[str, object]) -> h.Request:
    """The struct keeps alive all that it points to."""
    given = given_options(options, RequestOptions)
    request = h.Request()
    lib.request_init(request, request.size)
    request.flags = _flags(given)
    request.sampling = pointer(make_sampling(given))
    set_integers(request, given, "max_tokens", "think_budget", "top_logprobs")
    _set_prompt(request, prompt)
    stop = given.get("stop", ())
    _set_texts(request, "stop", [stop] if isinstance(stop, str) else stop)
    if "choices" in given:
        _set_texts(request, "choice", given["choices"])
    _set_tool_choice(request, given.get("tool_choice", "auto"))
    if "think" in given:
        if not isinstance(given["think"], bool):
            raise TypeError(f"think must be True, False or None, not {given['think']!r}")
        request.think = h.Think.ON if given["think"] else h.Think.OFF
    if "tools" in given:
        tools = describe_tools(given["tools"])
        set_string(request, "tools_json", json_text(tools, "the list of tools"))
    for name in given.keys() & {"chat_template", "regex"}:
        set_string(request, name, utf8(given[name], name))
    if "variables" in given:
        set_string(request, "variables_json", json_text(given["variables"], "variables"))
    if "schema" in given:
        set_string(request, "schema_json", _schema_json(given["schema"]))
    return request
