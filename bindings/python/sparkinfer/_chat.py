"""Conversations."""

import inspect
import json
import os
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any, TypeVar, Unpack

from ._arguments import json_text, utf8
from ._config import StrPath
from ._errors import BusyError
from ._events import Event, Result
from ._handle import Handle, Resource, process
from ._header import EndReason
from ._library import Function, call, fetch_text, lib
from ._reply import Reply
from ._request import Prompt, RequestOptions, make_request
from ._tools import Toolbox, options_of_rounds, result_message
from ._turn import Turn
from ._wake import waker

T = TypeVar("T")
Messages = list[dict[str, Any]]


def _free(chat: c_void_p) -> None:
    lib.chat_free(chat)
    waker.wake()  # a task may be waiting for its reply


def _with_system(prompt: Prompt, system: Messages) -> Prompt:
    """Puts the system message before a conversation that starts without one."""
    if isinstance(prompt, bytes):
        try:
            document = json.loads(prompt)
        except ValueError:
            return prompt  # The library says where the fault is.
        if isinstance(document, dict) and isinstance(document.get("messages"), list):
            document["messages"] = _with_system(document["messages"], system)
            return json_text(document, "the conversation")
        prompt = document if isinstance(document, list) else prompt
    if not isinstance(prompt, list | tuple):
        return prompt
    match prompt:
        case [{"role": "system" | "developer"}, *_]:
            return prompt
    return [*system, *prompt]


class Chat(Resource):
    """Messages in, events out, one reply at a time. `Model.chat` makes one."""

    def __init__(self, create: Function, source: c_void_p, system: str | None) -> None:
        if system is not None:
            utf8(system, "system")
        self._system = system
        self._turn: Turn | None = None
        self._handle = Handle("chat", _free, lib.chat_cancel)
        self._handle.create(self, create, source)

    def send(
        self, prompt: Prompt, *, keep_partial: bool = False, **options: Unpack[RequestOptions]
    ) -> Reply:
        """Starts a reply. A list is the whole conversation; a str is the user's next message.

        With `keep_partial`, the chat keeps what was read of a reply that is left early.
        """
        if isinstance(prompt, str):
            prompt = [*self.messages, {"role": "user", "content": prompt}]
        if self._system is not None:
            prompt = _with_system(prompt, [{"role": "system", "content": self._system}])
        request = make_request(prompt, options)

        def start(chat: c_void_p) -> Reply:
            turn = Turn(self._handle)
            try:
                self._turn = turn
                turn.start(chat, request)
                return Reply(self, turn, keep_partial)
            except BaseException:
                turn.halt(keep=False)  # Ctrl-C can come after the library took the request
                raise

        return self._run_idle(start)

    def run(
        self,
        prompt: Prompt,
        *,
        max_rounds: int = 10,
        on_event: Callable[[Event], object] | None = None,
        **options: Unpack[RequestOptions],
    ) -> Result:
        """Sends the prompt, and runs the `tools` that the model calls, until it answers.

        After `max_rounds` replies with calls, the model must answer without tools. `on_event` sees
        every reply's events. An exception from a function reaches the caller.
        """
        toolbox = Toolbox(options.get("tools"))
        for request in options_of_rounds(options, toolbox, max_rounds):
            with self.send(prompt, **request) as reply:
                for event in reply:
                    if on_event:
                        on_event(event)
                result = reply.result()
            if result.end.reason != EndReason.TOOL_CALLS:
                break
            messages = self.messages
            for tool_call in result.tool_calls:
                value = toolbox.bind(tool_call)()
                if inspect.iscoroutine(value):
                    value.close()
                    raise TypeError(f"{tool_call.name} is async, so use run_async")
                messages.append(result_message(tool_call, value))
            prompt = messages
        return result

    async def run_async(
        self,
        prompt: Prompt,
        *,
        max_rounds: int = 10,
        on_event: Callable[[Event], object] | None = None,
        **options: Unpack[RequestOptions],
    ) -> Result:
        """The same as `run`, and the functions may be async."""
        toolbox = Toolbox(options.get("tools"))
        for request in options_of_rounds(options, toolbox, max_rounds):
            async with self.send(prompt, **request) as reply:
                async for event in reply:
                    if on_event:
                        on_event(event)
                result = reply.result()
            if result.end.reason != EndReason.TOOL_CALLS:
                break
            messages = self.messages
            for tool_call in result.tool_calls:
                value = toolbox.bind(tool_call)()
                value = await value if inspect.isawaitable(value) else value
                messages.append(result_message(tool_call, value))
            prompt = messages
        return result

    def cancel(self) -> None:
        """`Reply.cancel` for the reply in progress, if any."""
        if turn := self._turn:
            turn.halt(keep=False)

    def stop(self) -> None:
        """`Reply.stop` for the reply in progress, if any."""
        if turn := self._turn:
            turn.halt(keep=True)

    def set_background(self, background: bool = True) -> None:
        """A background chat runs only while no other has work. This can change during a reply."""
        self._handle.run(lambda chat: lib.chat_set_background(chat, background))

    @property
    def messages(self) -> Messages:
        """A copy of the last request's messages, and then its reply."""
        messages: Messages = json.loads(
            self._run_idle(lambda chat: fetch_text(lib.chat_messages, chat))
        )
        return messages

    def fork(self) -> "Chat":
        """A new chat with the same messages and warm state."""
        return self._run_idle(lambda chat: Chat(lib.chat_fork, chat, self._system))

    def save(self, path: StrPath) -> None:
        """Writes the messages and the warm state. The file is replaced whole or not at all.

        A file that holds anything but a chat is kept, and BadChatFileError is raised.
        """
        name = os.fsencode(path)
        self._run_idle(lambda chat: call(lib.chat_save, chat, name, len(name)))

    def load(self, path: StrPath) -> None:
        """Takes a saved chat's messages and state. A file that is refused changes nothing."""
        name = os.fsencode(path)
        self._run_idle(lambda chat: call(lib.chat_load, chat, name, len(name)))

    def _require_idle(self) -> None:
        self._handle.require_open()
        if self._turn and self._turn.is_running:
            raise BusyError("the chat has a reply in progress: read it to its end, or cancel it")

    def _run_idle(self, body: Callable[[c_void_p], T]) -> T:
        def run(chat: c_void_p) -> T:
            self._require_idle()
            if self._turn:
                self._turn.settle(chat)
            return body(chat)

        self._require_idle()  # without waiting for the reader to let go
        return self._handle.run_alone(run)


def read_messages(path: StrPath) -> Messages:
    """A saved chat's messages. Needs no model."""
    name = os.fsencode(path)
    messages: Messages = json.loads(
        process.run(lambda _: fetch_text(lib.chat_file_messages, name, len(name)))
    )
    return messages
