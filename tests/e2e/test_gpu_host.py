"""What an application that uses CUDA itself sees of the library. These need an idle card."""

import ctypes
import threading

import pytest
from parts import part
from sparkinfer import Model, plan_memory

OPTIONS = {"backend": "cuda", "context_length": 16384}
TEMPLATE = "{% for m in messages %}{{ m.content }};{% endfor %}{{ '>' if add_generation_prompt }}"
REQUEST = {"chat_template": TEMPLATE, "ignore_end": True, "seed": 1}

pytestmark = part("gpu")


class Cuda:
    """The application's own context, which is not the device's primary one."""

    def __init__(self):
        self.driver, self.context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuCtxCreate_v2", ctypes.byref(self.context), 0, 0)

    def call(self, name, *arguments):
        if status := getattr(self.driver, name)(*arguments):
            raise OSError(f"{name} gave {status}")

    def free_bytes(self):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value


@pytest.fixture
def cuda():
    try:
        own = Cuda()
    except OSError as error:
        pytest.skip(f"there is no CUDA device: {error}")
    yield own
    own.call("cuCtxDestroy_v2", own.context)


@pytest.fixture
def hybrid(cuda, synth):
    return synth("tiny-qwen35moe")


def reply(chat, tokens=8):
    return chat.send("Hello", max_tokens=tokens, **REQUEST).result().text


def test_the_application_keeps_its_context_and_its_data(cuda, hybrid):
    memory, word, current = ctypes.c_uint64(), ctypes.c_uint32(), ctypes.c_void_p()
    cuda.call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(4))
    cuda.call("cuMemsetD32_v2", memory, 1234, ctypes.c_size_t(1))
    with Model(hybrid, **OPTIONS) as model, model.chat() as chat:
        assert reply(chat)
    cuda.call("cuCtxGetCurrent", ctypes.byref(current))
    cuda.call("cuMemcpyDtoH_v2", ctypes.byref(word), memory, ctypes.c_size_t(4))
    assert (current.value, word.value) == (cuda.context.value, 1234)


def test_twenty_loads_return_all_memory(cuda, hybrid):
    before = cuda.free_bytes()
    for _ in range(20):
        with Model(hybrid, **OPTIONS) as model, model.chat() as chat:
            reply(chat)
            assert cuda.free_bytes() < before
        assert cuda.free_bytes() == before


def test_five_hundred_turns_stay_within_the_plan(cuda, hybrid):
    planned, before = plan_memory(hybrid, **OPTIONS).device_bytes, cuda.free_bytes()
    with Model(hybrid, **OPTIONS) as model, model.chat() as chat:
        for turn in range(500):
            chat.send("a" * (1 + turn % 20), max_tokens=2, **REQUEST).result()
            assert before - cuda.free_bytes() <= planned
        assert len(chat.messages) == 1000


def test_chats_open_while_another_decodes(hybrid):
    with Model(hybrid, **OPTIONS) as model, model.chat() as alone, model.chat() as beside:
        expected, texts, others = reply(alone, 3000), [], set()
        decoding = threading.Thread(target=lambda: texts.append(reply(beside, 3000)))
        decoding.start()
        while decoding.is_alive():
            with model.chat() as chat:
                others.add(reply(chat))
        assert texts == [expected] and len(others) == 1
