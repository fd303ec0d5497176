"""Misuse and bad timing give exceptions: never a crash, a hang or a leak."""

import asyncio
import copy
import gc
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sparkinfer
from sparkinfer import ClosedError, Model, Raw, _handle

ENDLESS = {"ignore_end": True}


def test_use_after_close(tiny_model, tmp_path):
    with Model(tiny_model) as model, model.chat() as chat, model.context() as context:
        reply = chat.send("Hello", **ENDLESS)
    for use in (
        model.chat,
        model.context,
        model.describe,
        model.__enter__,
        lambda: model.tokenize("a"),
        lambda: chat.send(Raw("a")),
        lambda: chat.save(tmp_path / "chat"),
        chat.fork,
        lambda: context.eval([1, 2]),
        context.reset,
        reply.result,
    ):
        with pytest.raises(ClosedError):
            use()
    for harmless in (model.close, chat.close, chat.cancel, chat.stop, context.cancel, reply.stop):
        harmless()


def test_handles_cannot_be_copied(model, chat):
    for resource in (model, chat):
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(resource)


def test_a_chat_outlives_its_model(tiny_model):
    with Model(tiny_model) as model:
        chat = model.chat()
    assert chat.send("Hello", max_tokens=9, **ENDLESS).result().end.counts.generated_tokens == 9


@pytest.mark.parametrize("in_cycle", [False, True])
def test_dropping_in_any_order_frees_everything(tiny_model, in_cycle):
    gc.collect()
    before = set(_handle._open)
    for order in itertools.permutations(range(4)):
        held = [Model(tiny_model, threads=1, context_length=512)]
        held += [held[0].chat(), held[0].context()]
        held.append(iter(held[1].send("Hello", **ENDLESS)))
        next(held[3])
        for index in order:
            box = [held[index]]
            box.append(box if in_cycle else None)
            held[index] = box = None
            gc.collect(1)
    gc.collect()
    deadline = time.monotonic() + 300  # only so that a leak fails instead of hanging
    while _handle._open - before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_close_from_another_thread(model):
    async def stream(reply):
        await reply

    with ThreadPoolExecutor() as pool:
        for attempt in range(10):
            plain, waiting, context = model.chat(), model.chat(), model.context()
            calls = [
                pool.submit(plain.send("Hello", **ENDLESS).result),
                pool.submit(asyncio.run, stream(waiting.send(Raw([1] * 60000)))),
                pool.submit(context.generate, [1], 60000),
            ]
            time.sleep(attempt * random.random() / 500)
            list(pool.map(lambda resource: resource.close(), [plain, waiting, context] * 2))
            for call in calls:
                assert isinstance(call.exception(), ClosedError)


def test_cancelling_a_context(model):
    with model.context() as context, ThreadPoolExecutor() as pool:
        call = pool.submit(context.generate, [1], 60000)
        while not call.done():
            context.cancel()
            time.sleep(0.001)
        assert isinstance(call.exception(), sparkinfer.CancelledError)


def test_an_exception_in_progress_ends_the_load(tiny_model):
    before = set(_handle._open)
    with pytest.raises(ZeroDivisionError):
        Model(tiny_model, progress=lambda done, total: done / 0)
    assert _handle._open <= before


def test_ctrl_c(python):
    script = """
        import os, signal, threading

        def interrupted(call, after):
            try:
                if after is not None:
                    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
                call()
            except KeyboardInterrupt:
                return True

        signal.signal(signal.SIGINT, signal.default_int_handler)
        press = lambda *_: signal.raise_signal(signal.SIGINT)
        assert interrupted(lambda: sparkinfer.Model(MODEL, progress=press), None)
        model = sparkinfer.Model(MODEL, threads=1, context_length=65536)
        chat, context = model.chat(), model.context()
        context.eval([1])
        ask = lambda tokens, **more: chat.send(sparkinfer.Raw(tokens), ignore_end=True, **more)
        for attempt in range(20):
            after = attempt / 2000
            assert interrupted(lambda: context.eval([1] * 60000), after)
            assert context.length < 60000
            context.reset()
            assert interrupted(lambda: context.generate([1], 60000), after)
            context.reset()
            assert interrupted(lambda: ask([1]).result(), after)
            assert interrupted(lambda: ask([1] * 60000).result(), after)
        print(ask([1], max_tokens=2).result().end.reason.name)
    """
    assert python(script) == "TOKEN_LIMIT\n"


def test_a_signal_handler_may_close_the_chat(python):
    script = """
        import signal
        model = sparkinfer.Model(MODEL, threads=1, context_length=65536)
        signal.signal(signal.SIGALRM, lambda *_: chat.close())
        for attempt in range(30):
            chat = model.chat()
            signal.setitimer(signal.ITIMER_REAL, 0.0001 + attempt / 5000)
            try:
                chat.send("Hello", ignore_end=True).result()
            except sparkinfer.ClosedError:
                print(end="x")
    """
    assert python(script) == "x" * 30


def test_exit_in_the_middle_of_everything(python):
    script = """
        import asyncio, logging, threading, time

        logging.getLogger("sparkinfer").setLevel("DEBUG")
        model = sparkinfer.Model(MODEL, threads=1, context_length=65536)
        send = lambda: model.chat().send("Hello", ignore_end=True)

        async def stream():
            await send()

        def load():
            while True:
                sparkinfer.Model(MODEL, progress=lambda *_: None).close()

        generate = lambda: model.context().generate([1], 60000)
        for work in (lambda: send().result(), lambda: asyncio.run(stream()), generate, load):
            threading.Thread(target=work, daemon=True).start()
        abandoned = iter(send())
        next(abandoned)
        time.sleep(0.1)
        print("leaving")
    """
    for _ in range(3):
        assert python(script) == "leaving\n"


def test_a_forked_child_cannot_use_its_parents_handles(python):
    script = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        count = lambda reply: reply.result().end.counts.generated_tokens
        load = lambda: sparkinfer.Model(MODEL, backend="cpu", threads=1)
        send = lambda: load().chat().send("a", max_tokens=300, ignore_end=True)
        reply = send()
        if child := os.fork():
            print(os.waitpid(child, 0)[1], count(reply))
        else:
            try:
                count(reply)
            except sparkinfer.ClosedError:
                print(count(send()))
    """
    assert python(script).split() == ["300", "0", "300"]
