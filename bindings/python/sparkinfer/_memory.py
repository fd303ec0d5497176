"""Whether a model will fit."""

from dataclasses import dataclass
from typing import Unpack

from . import _header as h
from ._config import LoadOptions, StrPath, local_path, make_config
from ._handle import process
from ._hub import fetch_model
from ._hub_names import is_hub_name
from ._library import call, lib
from ._threads import run_aside


@dataclass(frozen=True, slots=True)
class MemoryPlan:
    """If the model does not fit, it describes the placement that came nearest to fitting."""

    fits: bool
    backend: str
    context_length: int
    fitting_context_length: int
    """`context_length` if the model fits. Otherwise the longest context that would, or 0."""
    cpu_expert_layers: int
    cpu_layers: int
    device_bytes: int
    host_bytes: int
    needed_bytes: int
    """The bytes needed in the memory that is too small, device or host; 0 if the model fits."""
    available_bytes: int
    """The bytes available in that memory; 0 if the model fits."""


def plan_memory(path: StrPath, **options: Unpack[LoadOptions]) -> MemoryPlan:
    """What `Model` would do with the same arguments, from the files' headers alone."""
    config = make_config(options)
    if isinstance(path, str) and is_hub_name(path):
        path = fetch_model(path)
    name = local_path(path)
    plan = h.MemoryPlan()

    def fill(_: object) -> None:
        call(lib.plan_memory, name, len(name), config, plan)

    run_aside(lambda _: process.run(fill), cancel=None)
    return MemoryPlan(
        fits=bool(plan.fits),
        backend=h.Backend(plan.backend).name.lower(),
        context_length=plan.context_length,
        fitting_context_length=plan.fitting_context_length,
        cpu_expert_layers=plan.cpu_expert_layers,
        cpu_layers=plan.cpu_layers,
        device_bytes=plan.device_bytes,
        host_bytes=plan.host_bytes,
        needed_bytes=plan.needed_bytes,
        available_bytes=plan.available_bytes,
    )
