"""This module makes a target that was never built importable, on the CPU device."""

import os

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument import import_hooks, imports
from ascendsim.protocol.messages import TargetSpec
from ascendsim_backend.probe import worker


def install(spec: TargetSpec) -> None:
    imports.add_packages({name: os.path.dirname(folder) for name, folder in spec.packages.items()})
    imports.install()
    import_hooks.come_first()
    adapters.stand_in_for_the_build(spec)

    from ascendsim_backend.cpu import device

    device.install(spec.generation)
    worker.tell_device(device.on_worker, device.around_call)
