"""The `npu` backend runs in this very Python, with the machine's own environment."""

import os
import site
import sys

from ascendsim.errors import TargetError
from ascendsim.launch.setup import Setup
from ascendsim_backend import doctor
from ascendsim_backend.binding import Binding


def bind(setup: Setup, *, mooncake: bool) -> Binding:
    setup.progress("Looking for NPUs")
    machine = doctor.Machine()
    for problem in doctor.blockers(machine, mooncake=mooncake):
        raise TargetError(f"the npu backend cannot run here. {problem.name}: {problem.found}", problem.remedy)
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").replace(" ", "")
    devices = visible.split(",") if visible else [str(index) for index in range(len(machine.devices))]
    env = {**os.environ, "PYTHONUSERBASE": site.getuserbase()}  # since HOME will be the run's own
    return Binding(sys.executable, env, devices, setup.device, machine.master)
