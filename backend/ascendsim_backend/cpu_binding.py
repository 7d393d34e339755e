"""The `cpu` backend runs in the simulator's cached runtime, with the API server's packages and Mooncake added."""

import importlib
import os
import venv
from dataclasses import replace
from pathlib import Path

from ascendsim.launch.capacity import free_memory_bytes
from ascendsim.launch.environment import VIRTUAL_DEVICE_ENV, write_metadata
from ascendsim.launch.setup import Setup
from ascendsim.scenario.cluster import workers_of
from ascendsim.scenario.models import Model
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_serving
from ascendsim_backend.binding import Binding
from ascendsim_backend.mooncake_wheel import ensure_mooncake

_DEVICES = 16
_PROCESS_BYTES = 1 << 30
_MARGIN = 1.25


def bind(setup: Setup, folder: Path, *, mooncake: bool) -> Binding:
    cache, target = Cache(progress=setup.progress), setup.target
    wheel = ensure_mooncake(cache) if mooncake else None
    venv.create(folder / "python", symlinks=True)  # it is empty, so the target sees no package of the user's
    (ours := folder / "packages").mkdir()
    for name in ("ascendsim", "ascendsim_backend"):
        (ours / name).symlink_to(importlib.import_module(name).__path__[0])
    write_metadata(target, ours)
    paths = [ours, *target.runtime, ensure_serving(target.vllm, cache), *([wheel.folder] if wheel else [])]
    libraries = [str(wheel.libraries) if wheel else "", os.environ.get("LD_LIBRARY_PATH", "")]
    instances = setup.scenario.instances.values()
    workers = sum(workers_of(instance.args) for instance in instances)
    env = {
        **VIRTUAL_DEVICE_ENV,
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "USER": "ascendsim",
        "OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // (workers + 1))),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONPYCACHEPREFIX": str(target.bytecode),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
    }
    # A KV cache fills its device, and these devices share the machine's memory. So each is as small as will do.
    share = (free_memory_bytes() - (workers + 2 * len(instances)) * _PROCESS_BYTES) // workers
    size = min(setup.device.usable_bytes, _needed_bytes(setup.model), max(share, _PROCESS_BYTES))
    profile = replace(setup.device, hbm_bytes=size, reserved_bytes=0)
    devices = [str(index) for index in range(max(_DEVICES, workers))]
    return Binding(str(folder / "python/bin/python"), env, devices, profile, str(wheel.master) if wheel else None)


def _needed_bytes(model: Model) -> int:
    """Estimate the float32 memory for the weights, for one request of the longest length, and for room to work."""
    text, shape = model.config.get("text_config") or model.config, model.shape
    width = 3 * text.get("intermediate_size", 0) + 2 * (shape.query_heads + shape.kv_heads) * shape.head_size
    weights = shape.hidden_size * (shape.layers * width + 2 * shape.vocab_size)
    cache = text.get("max_position_embeddings", 0) * shape.layers * 2 * shape.kv_heads * shape.head_size
    return int(4 * (weights + cache) * _MARGIN) + _PROCESS_BYTES
