"""This module gives each instance some of the devices that the user has made visible."""

from collections.abc import Sequence
from dataclasses import replace

from ascendsim.interfaces import Launch
from ascendsim.scenario.cluster import DEVICES
from ascendsim.scenario.schema import Instance, Scenario, source_of


class Devices:
    """This class shares out this machine's visible devices between the instances of a scenario."""

    def __init__(self, scenario: Scenario, visible: Sequence[str]) -> None:
        self._source, self._visible = source_of(scenario), visible
        named = {device for each in scenario.instances.values() for device in _listed(each.env.get(DEVICES))}
        # A scenario names either this machine's own numbers, or places among the visible devices.
        places = {str(place): device for place, device in enumerate(visible)}
        self._meant = {device: device for device in visible} if named <= set(visible) else places
        self._free = [device for device in visible if device not in map(self._meant.get, named)]

    def placed(self, launch: Launch, own: Instance) -> Launch:
        """Return the launch with its devices: those that the scenario names for it, or else the next free ones."""
        wanted, path = _listed(launch.env.get(DEVICES)), ("instances", launch.name)
        if DEVICES in own.env:
            if not self._meant.keys() >= set(wanted):
                problem = f"{DEVICES} names a device that is not visible"
                raise self._source.error((*path, "env"), problem, f"Choose from {', '.join(self._visible)}.")
            devices = [self._meant[each] for each in wanted] or self._visible
        else:
            devices, self._free = self._free[: len(wanted)], self._free[len(wanted) :]
            if len(devices) < len(wanted):
                problem = f"the instances need more devices than the {len(self._visible)} that this machine shows"
                raise self._source.error((*path, "args"), problem, "Make more visible, or use a smaller scenario.")
        return replace(launch, env={**launch.env, DEVICES: ",".join(devices)})


def _listed(text: str | None) -> list[str]:
    return [each.strip() for each in (text or "").split(",") if each.strip()]
