"""Divides the pytest suites into the parts that scripts/test runs.

A test is in the part `quick`, which every tier runs, unless a mark puts it in `slow`, which the
quick tier leaves out, or in a job of runner/jobs.py. A mark on a parameter overrides one on the
function, and that overrides the file's. Without --part, pytest runs every test.
"""

import pytest
from runner.jobs import MARKED_JOBS

PARTS = ["quick", "slow", *MARKED_JOBS]
# The values of the backends' fixtures that ask for a real device.
ON_A_GPU = [("target", "device"), ("card", "device"), ("probe", "device"), ("device", "gpu")]


def part(name):
    assert name in PARTS, f"no tier would run the part {name}"
    return pytest.mark.part(name)


def part_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if any(parameters.get(fixture) == value for fixture, value in ON_A_GPU):
        return "gpu"
    own = [mark for mark in item.own_markers if mark.name == "part"]
    mark = own[-1] if own else item.get_closest_marker("part")
    return mark.args[0] if mark else "quick"


def pytest_addoption(parser):
    parser.addoption("--part", action="append", choices=PARTS, help="run only the tests of these")
    parser.addoption("--selftest-only", default="", help="the pattern for each self-test")


def pytest_collection_modifyitems(config, items):
    if chosen := config.getoption("part"):
        config.hook.pytest_deselected(items=[each for each in items if part_of(each) not in chosen])
        items[:] = [each for each in items if part_of(each) in chosen]
    # The longest tests go first, so that no worker ends alone with one.
    items.sort(key=lambda item: not item.name.startswith(("test_selftest", "test_a_fault_is")))
