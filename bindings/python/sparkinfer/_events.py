"""What a reply is made of."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from . import _header as h
from ._errors import CutShortError
from ._library import read_text

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Counts:
    """The token counts of the reply so far."""

    prompt_tokens: int
    reused_tokens: int
    """Prompt tokens whose state was already there."""
    processed_tokens: int
    """Prompt tokens done so far, reused ones included."""
    generated_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    dropped_messages: int
    reasoning_tokens: int
    """The generated tokens that are thinking."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Later versions may add kinds of event: skip those that you do not know."""

    counts: Counts


@dataclass(frozen=True, slots=True)
class PromptProgress(Event):
    """More of the prompt has been read."""


@dataclass(frozen=True, slots=True)
class Text(Event):
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning(Event):
    text: str


@dataclass(frozen=True, slots=True)
class ToolCall(Event):
    name: str
    arguments_json: str
    id: str

    @property
    def arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = json.loads(self.arguments_json)
        return arguments


@dataclass(frozen=True, slots=True)
class Logprobs(Event):
    """One token's log-probability, which comes before that token's text."""

    token: int
    text: str
    logprob: float
    top: dict[int, float]
    """The likeliest tokens, in that order."""


@dataclass(frozen=True, slots=True)
class End(Event):
    reason: h.EndReason
    cut_short: bool
    """The reply stops inside a tool call, or before it has met its constraint."""
    prompt_seconds: float = field(compare=False)
    """From the request to the first token."""
    generation_seconds: float = field(compare=False)
    """From the first token to the last."""


def read_event(event: h.Event) -> Event | None:
    """Copies an event out of the library's memory. None for a timeout, or an unknown kind."""
    if event.kind == h.EventKind.NONE:
        return None
    text = read_text(event.text, event.text_length)
    counts = Counts(
        event.prompt_tokens,
        event.reused_tokens,
        event.processed_tokens,
        event.generated_tokens,
        event.drafted_tokens,
        event.accepted_tokens,
        event.dropped_messages,
        event.reasoning_tokens,
    )
    match event.kind:
        case h.EventKind.TEXT:
            return Text(text, counts=counts)
        case h.EventKind.REASONING:
            return Reasoning(text, counts=counts)
        case h.EventKind.LOGPROBS:
            top = {event.top_tokens[i]: event.top_logprobs[i] for i in range(event.top_count)}
            return Logprobs(event.token, text, event.logprob, top, counts=counts)
        case h.EventKind.PROMPT_PROGRESS:
            return PromptProgress(counts=counts)
        case h.EventKind.TOOL_CALL:
            name = read_text(event.tool_name, event.tool_name_length)
            call_id = read_text(event.tool_call_id, event.tool_call_id_length)
            return ToolCall(name, text, call_id, counts=counts)
        case h.EventKind.END:
            reason, seconds = event.end_reason, (event.prompt_seconds, event.generation_seconds)
            return End(h.EndReason(reason), bool(event.cut_short), *seconds, counts=counts)
    return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """A whole reply."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    logprobs: list[Logprobs]
    end: End

    def json(self) -> Any:
        """The answer to a request with a schema."""
        return json.loads(self._whole_text())

    @overload
    def parse(self, schema: type[T]) -> T: ...
    @overload
    def parse(self, schema: object) -> Any: ...
    def parse(self, schema: object) -> Any:
        """That answer as a value of a type, such as a Pydantic class or a dataclass."""
        from ._schemas import adapter_for

        return adapter_for(schema).validate_json(self._whole_text())

    def _whole_text(self) -> str:
        if self.end.cut_short:
            raise CutShortError(f"the reply was cut short: {self.end.reason.name}")
        return self.text


def gather(events: Sequence[Event], end: End) -> Result:
    return Result(
        text="".join(event.text for event in events if isinstance(event, Text)),
        reasoning="".join(event.text for event in events if isinstance(event, Reasoning)),
        tool_calls=[event for event in events if isinstance(event, ToolCall)],
        logprobs=[event for event in events if isinstance(event, Logprobs)],
        end=end,
    )
