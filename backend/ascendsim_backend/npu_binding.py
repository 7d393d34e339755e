"""The `npu` backend runs in this very Python, with the machine's own environment."""

import functools
import os
import re
import site
import sys

from ascendsim.errors import TargetError
from ascendsim.launch.setup import Setup
from ascendsim_backend import doctor
from ascendsim_backend.binding import Binding

# torch_npu gives names such as Ascend910B3, Ascend910B4-1 and Ascend910_9391.
_CARDS = {
    "910B[12]": "910b2",
    "910B4(?!-1)": "910b4",
    "910B": "910b3",
    "910_93": "a3",
    "950PR": "950pr",
    "950": "950dt",
    "310P": "310p3",
}
_machine = functools.cache(doctor.Machine)


def profile_of(card: str) -> str | None:
    return next((name for pattern, name in _CARDS.items() if re.search(pattern, card, re.I)), None)


def detected_device() -> str | None:
    """Return the bundled profile of this machine's card, if there is one."""
    return profile_of("".join(_machine().devices[:1]))


def bind(setup: Setup, *, mooncake: bool) -> Binding:
    setup.progress("Looking for NPUs")
    machine = _machine()
    for problem in doctor.blockers(machine, mooncake=mooncake):
        raise TargetError(f"the npu backend cannot run here. {problem.name}: {problem.found}", problem.remedy)
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").replace(" ", "")
    devices = visible.split(",") if visible else [str(index) for index in range(len(machine.devices))]
    env = {**os.environ, "PYTHONUSERBASE": site.getuserbase()}  # since HOME will be the run's own
    return Binding(sys.executable, env, devices, setup.device, machine.master)
