"""Python functions as tools, and the loop that answers a model's calls of them."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._errors import InvalidArgumentError
from ._events import ToolCall

Function = Callable[..., Any]
Tool = Function | Mapping[str, Any]
"""A function with type annotations, or a tool in the OpenAI chat shape."""


class FunctionTool:
    def __init__(self, function: Function) -> None:
        from ._schemas import adapter_for, schema_of

        if not inspect.isroutine(function) or function.__name__ == "<lambda>":
            raise TypeError(f"a tool must be a function or method with a name, not {function!r}")
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"{function.__name__} has {parameter}, which no call can name")

        # Pydantic calls a function once it has checked the arguments. This one has the same
        # signature, so that a fault in the arguments is told from one in the function.
        @functools.wraps(function)
        def bind(*positional: Any, **named: Any) -> Callable[[], Any]:
            return functools.partial(function, *positional, **named)

        self.name = function.__name__
        self._binder = adapter_for(bind)
        parameters = schema_of(self._binder)
        description = inspect.getdoc(function) or ""
        self.definition = {
            "type": "function",
            "function": {"name": self.name, "description": description, "parameters": parameters},
        }

    def bind(self, arguments_json: str) -> Callable[[], Any]:
        """Arguments that do not fit give a result that says why, so that the model can retry."""
        import pydantic

        try:
            bound: Callable[[], Any] = self._binder.validate_json(arguments_json)
        except pydantic.ValidationError as error:
            faults = [
                f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()
            ]
            return lambda: f"Error: the arguments are not valid. {'. '.join(faults)}."
        return bound


def describe_tools(tools: object) -> object:
    """The list with each function in the OpenAI chat shape. JSON text stays as it is."""
    if callable(tools):
        raise TypeError("tools must be a list; put the function in one")
    if not isinstance(tools, list | tuple):
        return tools
    return [FunctionTool(tool).definition if callable(tool) else tool for tool in tools]


class Toolbox:
    """The functions that `Chat.run` may call."""

    def __init__(self, functions: object) -> None:
        if not isinstance(functions, Sequence) or not all(map(callable, functions)):
            raise TypeError("to run tools, give `tools` as a list of functions")
        self._tools = {tool.name: tool for tool in map(FunctionTool, functions)}
        if len(self._tools) != len(functions):
            raise InvalidArgumentError("two of the tools have the same name")
        self.definitions = [tool.definition for tool in self._tools.values()]

    def bind(self, call: ToolCall) -> Callable[[], Any]:
        if call.name in self._tools:
            return self._tools[call.name].bind(call.arguments_json)
        return lambda: f"Error: there is no tool {call.name}. Use one of: {', '.join(self._tools)}."


def result_message(call: ToolCall, value: object) -> dict[str, Any]:
    from ._schemas import json_of

    content = value if isinstance(value, str) else json_of(value)
    return {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": content}


def options_of_rounds(
    options: Mapping[str, Any], toolbox: Toolbox, max_rounds: int
) -> Iterator[dict[str, Any]]:
    """The options of each request. The last allows no call, so that the model has to answer."""
    if max_rounds < 1:
        raise InvalidArgumentError(f"max_rounds is out of range: {max_rounds}")
    first = {**options, "tools": toolbox.definitions}
    yield first
    later = first | {"tool_choice": None, "continue_last": None}
    yield from itertools.repeat(later, max_rounds - 1)
    yield later | {"tool_choice": "none"}
