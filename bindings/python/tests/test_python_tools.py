"""Functions as tools, and a chat's system message, on a model with random weights."""

import asyncio
import datetime
import enum
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
import sparkinfer
from sparkinfer import EndReason, ToolCall
from sparkinfer._tools import Toolbox

TEMPLATE = (Path(__file__).parents[2] / "testdata" / "tools.jinja").read_text()
CALLING = {"chat_template": TEMPLATE, "tool_choice": "required", "seed": 1, "max_tokens": 150}
HELLO = [{"role": "user", "content": "Hello"}]
Digit = Annotated[int, pydantic.Field(ge=0, le=9, description="One digit")]


class Unit(enum.Enum):
    CELSIUS = "°C"


@dataclass
class Reading:
    day: datetime.date
    unit: Unit


class Station:
    def __init__(self):
        self.calls = []

    def weather(self, day: datetime.date, unit: Unit, *, json: Digit = 3) -> Reading:
        """The weather.

        It is given for one day.
        """
        self.calls.append((day, unit, json))
        return Reading(day, unit)


def roles(chat):
    return [message["role"] for message in chat.messages]


def test_the_model_sees_a_function_as_its_signature_and_docstring(model):
    shown = model.prompt_text("", tools=[Station().weather], chat_template="{{ tools | tojson }}")
    function = json.loads(shown)[0]["function"]
    assert function["name"] == "weather"
    assert function["description"] == "The weather.\n\nIt is given for one day."
    assert function["parameters"]["required"] == ["day", "unit"]
    assert function["parameters"]["properties"]["day"] == {"type": "string", "format": "date"}
    assert function["parameters"]["properties"]["json"]["description"] == "One digit"


def test_run_calls_a_function_with_typed_arguments_and_sends_its_result(chat):
    station, events = Station(), []
    result = chat.run("Weather?", tools=[station.weather], on_event=events.append, **CALLING)
    ((day, unit, digit),) = station.calls
    assert (type(day), unit, 0 <= digit <= 9) == (datetime.date, Unit.CELSIUS, True)
    assert roles(chat) == ["user", "assistant", "tool", "assistant"]
    _, calling, answer, last = chat.messages
    assert answer["tool_call_id"] == calling["tool_calls"][0]["id"]
    assert json.loads(answer["content"]) == {"day": day.isoformat(), "unit": "°C"}
    assert last["content"] == result.text
    ends = [event.reason for event in events if isinstance(event, sparkinfer.End)]
    assert ends == [EndReason.TOOL_CALLS, result.end.reason]


def test_a_model_that_keeps_calling_has_to_answer_in_the_end(chat):
    def roll() -> int:
        return 4

    # With this constraint the reply is a call or a "?", and the bias decides for the call.
    options = CALLING | {"tool_choice": "auto", "choices": ["?"], "logit_bias": {ord("?"): -99}}
    assert chat.run("Roll.", tools=[roll], max_rounds=3, **options).text == "?"
    assert roles(chat) == ["user", *["assistant", "tool"] * 3, "assistant"]


def test_an_async_function_needs_run_async(chat):
    async def echo(digit: Digit) -> str:
        await asyncio.sleep(0)
        return f"got {digit}"

    def other() -> None: ...

    options = CALLING | {"tools": [other, echo], "tool_choice": echo}
    asyncio.run(chat.run_async(HELLO, **options))
    digit = json.loads(chat.messages[1]["tool_calls"][0]["function"]["arguments"])["digit"]
    assert chat.messages[2]["content"] == f"got {digit}"
    with pytest.raises(TypeError, match="echo is async"):
        chat.run(HELLO, **options)


def test_a_functions_exception_reaches_the_caller(chat):
    def broken() -> int:
        return pydantic.TypeAdapter(int).validate_python("x")

    with pytest.raises(pydantic.ValidationError):
        chat.run(HELLO, tools=[broken], **CALLING)
    assert roles(chat) == ["user", "assistant"]


def test_the_model_is_told_of_its_own_mistakes():
    station = Station()

    def answer(name, arguments):
        return Toolbox([station.weather]).bind(ToolCall(name, arguments, "id", counts=None))()

    assert answer("wether", "{}") == "Error: there is no tool wether. Use one of: weather."
    told = answer("weather", '{"day": "Monday", "json": 10, "x": 1}')
    assert all(f" {name}: " in told for name in ["day", "unit", "json", "x"]), told
    assert station.calls == []


def test_tools_that_cannot_be_run(chat):
    def spread(*values: int) -> None: ...

    for tools, words in [
        ([lambda: 1], "with a name"),
        ([spread], "no call can name"),
        (spread, "list of functions"),
        ([{"name": "f"}], "list of functions"),
    ]:
        with pytest.raises(TypeError, match=words):
            chat.run(HELLO, tools=tools)
    with pytest.raises(sparkinfer.InvalidArgumentError, match="same name"):
        chat.run(HELLO, tools=[Station().weather, Station().weather])


def test_a_system_message_starts_every_conversation_that_has_none(model):
    system, own = ({"role": "system", "content": text} for text in ("Be brief.", "Be long."))
    with model.chat(system="Be brief.") as chat:
        for prompt in HELLO, json.dumps(HELLO).encode(), json.dumps({"messages": HELLO}).encode():
            chat.send(prompt, max_tokens=1).result()
            assert chat.messages[:-1] == [system, *HELLO]
        chat.send("More", max_tokens=1).result()
        assert roles(chat) == ["system", "user", "assistant", "user", "assistant"]
        chat.send([own, *HELLO], max_tokens=1).result()
        assert chat.messages[:-1] == [own, *HELLO]
        with chat.fork() as fork:
            fork.send(HELLO, max_tokens=1).result()
            assert fork.messages[0] == system
