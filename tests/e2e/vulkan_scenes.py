"""What test_vulkan.py runs within one process, on the stand-in for the loader.

vulkan_scenes.py FUNCTION ARGUMENT...
"""

import ctypes
import itertools
import os
import sys

import pytest
import sparkinfer

LOADER = ctypes.CDLL("libvulkan.so.1")


def have(quirks):
    os.environ["SPARKINFER_TEST_VULKAN_QUIRKS"] = quirks


def counter(name):
    return ctypes.c_int64.in_dll(LOADER, name)


def load(path, context_length=32):
    return sparkinfer.Model(path, backend="vulkan", context_length=context_length)


def lose_device_and_fill_memory(path):
    with load(path) as model, model.context() as context:
        expected = context.eval([1, 2, 3])
        have("lost")
        with pytest.raises(sparkinfer.DeviceError, match="the device was lost"):
            context.eval([4])
    have("full")
    with pytest.raises(sparkinfer.OutOfMemoryError, match="out of device memory"):
        load(path)
    have("")
    with load(path) as model, model.context() as context:
        assert (context.eval([1, 2, 3]) == expected).all()


def fail_each_call(path, chat_file):
    """The validation layers end the process if the device is closed with an object left."""

    def converse():
        with load(path) as model, model.chat() as chat:
            reply = chat.send(sparkinfer.Raw([1, 2]), max_tokens=2, seed=1, logprobs=True).result()
            chat.save(chat_file)
            return [(each.token, each.logprob) for each in reply.logprobs]

    countdown, reported = counter("calls_until_failure"), 0
    with load(path):  # keeps the pipelines
        expected = converse()
        for number in itertools.count(1):
            countdown.value = number
            try:
                assert converse() == expected
            except (sparkinfer.OutOfMemoryError, sparkinfer.DeviceError):
                reported += 1
            if countdown.value > 0:
                break
        countdown.value = 0
        assert len(expected) == 2 and converse() == expected
    # The allocator tries again after some failures.
    assert number > 50 and reported > number / 2, (number, reported)


def count_submissions_and_memory(path):
    tokens, multiply_adds_in_a_submission = 1024, 2**33
    have("idle")
    with load(path, 16):
        assert counter("bytes_allocated").value < 1.5 * os.path.getsize(path)
    with load(path, tokens) as model, model.context() as context:
        before = counter("submissions_made").value
        context.eval([1] * tokens, logit_rows=0)
        multiply_adds = tokens * 3 * 4096 * 16384
        made = counter("submissions_made").value - before
        assert made >= multiply_adds / multiply_adds_in_a_submission, made


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
