"""A cut cluster runs only its first data-parallel ranks. This module claims the addresses and devices of the others.

No formula of the target is repeated here. The step from rank 0's address to rank 1's gives the address of each rank.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ascendsim import events
from ascendsim.checks.address import AddressClash
from ascendsim.findings import Details, Finding, Gap
from ascendsim.protocol.messages import DEVICES_PER_HOST, Cut
from ascendsim.scenario.addresses import AddressSetting, address_settings, setting_for
from ascendsim.scenario.cluster import DEVICES, devices_of, replicas_of, workers_of
from ascendsim.scenario.scale import Rank, data_parallel_groups
from ascendsim.scenario.schema import Scenario

_OF_A_RANK = re.compile(r"(?:engine(\d*)\.?)?(worker\d*)?")  # Such a process is an engine, or one of its workers.
_NUMBER = re.compile(r"(\d+)")


class NoDevice(Details, check="address", code="no-device"):
    """A rank that did not run would find no device on its host."""

    rank: int
    needed: int
    visible: int

    def describe(self) -> str:
        return (
            f"data-parallel rank {self.rank} has no device. "
            f"The ranks of this server need {self.needed} devices, and it sees {self.visible}"
        )


class _Claim(NamedTuple):
    """A claim is an address that one process binds, or would bind if it ran."""

    instance: str
    process: str
    address: str
    where: str | None


@dataclass(frozen=True)
class _Series:
    """A series is one socket of each rank. These are the binds of rank 0 and rank 1."""

    first: events.EndpointOpened
    second: events.EndpointOpened
    worker: str


class CutRanks:
    """This class reads the run's events. `scenario` is the cluster as it was written, before the cut."""

    def __init__(self, scenario: Scenario, cut: Cut) -> None:
        self._scenario = scenario
        self._groups = [ranks for ranks in data_parallel_groups(scenario) if ranks[0].instance in cut.shares]
        self._shares = cut.shares
        self._settings = {
            name: list(address_settings(instance.args, scenario)) for name, instance in scenario.instances.items()
        }
        self._binds: list[events.EndpointOpened] = []
        self._devices: dict[tuple[str, str], events.DeviceClaimed] = {}

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.EndpointOpened) and event.mode == "bind":
            self._binds.append(event)
        elif isinstance(event, events.DeviceClaimed):
            self._devices[event.instance, event.process] = event

    def device_claims(self) -> Iterator[events.DeviceClaimed]:
        """Yield a claim for each worker that did not run. It needs what the same worker of rank 0 needs."""
        for ranks in self._groups:
            of_rank_0 = [each for each in self._devices.values() if self._rank_of(each, ranks) == 0]
            for rank in ranks[self._kept(ranks) :]:
                yield from self._moved_to(rank, of_rank_0)

    def _moved_to(self, rank: Rank, claims: list[events.DeviceClaimed]) -> Iterator[events.DeviceClaimed]:
        """Yield the claims of rank 0's workers, as this rank's workers would make them."""
        visible = self._visible(rank.instance)
        if visible is None:
            return
        own_devices = visible[rank.local * self._width(rank) :]
        host = self._scenario.instances[rank.instance].host
        for claim in claims:
            devices = dict(zip(self._visible(claim.instance) or (), own_devices, strict=False))
            if claim.device in devices:
                process = f"engine{rank.number}{_worker_of(claim.process)}"
                yield replace(claim, instance=rank.instance, process=process, host=host, device=devices[claim.device])

    def judge(self) -> tuple[list[Finding], list[Gap]]:
        """Return the clashes and the missing devices, and a gap for a clash that may not be one."""
        # Ranks 0 and 1 of one server do not tell whether the target counts from the group's first rank or the host's.
        clashes, if_local = self._clashes(by_local_rank=False), self._clashes(by_local_rank=True)
        findings = [*self._missing_devices(), *(clashes[pair] for pair in clashes if pair in if_local)]
        doubtful = sorted(clashes.keys() ^ if_local.keys())
        remedy = "Move their ports further apart, or run every rank with `--set scale=full`."
        gaps = [Gap(f"whether {one} and {other} bind the same address", remedy=remedy) for one, other in doubtful]
        return findings, gaps

    def _kept(self, ranks: Sequence[Rank]) -> int:
        """Return how many ranks of this group have run."""
        return round(self._shares[ranks[0].instance] * len(ranks))

    def _width(self, rank: Rank) -> int:
        """Return how many devices one rank takes."""
        args = self._scenario.instances[rank.instance].args
        return workers_of(args) // replicas_of(args)

    def _visible(self, instance: str) -> list[int] | None:
        """Return the devices that an instance sees, or None if ascendsim gives it devices of its own."""
        env, args = self._scenario.instances[instance].env, self._scenario.instances[instance].args
        if DEVICES not in env:
            return None
        if (listed := devices_of(env[DEVICES], args)) is None:
            return list(range(DEVICES_PER_HOST))
        return [int(word) for word in listed if word.isdecimal()]

    def _missing_devices(self) -> Iterator[Finding]:
        reported = set()
        for ranks in self._groups:
            for rank in ranks[self._kept(ranks) :]:
                visible = self._visible(rank.instance)
                if visible is None or rank.instance in reported or (rank.local + 1) * self._width(rank) <= len(visible):
                    continue
                reported.add(rank.instance)
                needed = workers_of(self._scenario.instances[rank.instance].args)
                yield Finding.at(0, rank.instance, NoDevice(rank.number, needed, len(visible)))

    def _rank_of(self, event: events.EndpointOpened | events.DeviceClaimed, ranks: Sequence[Rank]) -> int | None:
        """Return the rank of the group that an event's process belongs to, if any."""
        own = [rank.number for rank in ranks if rank.instance == event.instance]
        if not own or not (engine := _OF_A_RANK.fullmatch(event.process)):
            return None
        return own[0] if len(own) == 1 else int(engine[1] or own[0])

    def _clashes(self, *, by_local_rank: bool) -> dict[tuple[str, str], Finding]:
        """Return the first clash of each pair of instances."""
        claims: list[_Claim] = []
        binds = [each for each in self._binds if each.instance in self._scenario.instances]
        for ranks in self._groups:
            binds = [each for each in binds if self._rank_of(each, ranks) is None]
            is_local = by_local_rank and ranks[0].instance == ranks[1].instance
            claims += self._claims(ranks, [rank.local if is_local else rank.number for rank in ranks])
        others = [_Claim(each.instance, each.process, each.address, each.where) for each in binds]
        owners = {self._place(each): each for each in others}
        found: dict[tuple[str, str], Finding] = {}
        for claim in claims:
            owner = owners.setdefault(self._place(claim), claim)
            if owner != claim:
                is_ipc = claim.address.startswith("ipc://")
                details = AddressClash(
                    claim.instance, claim.process, claim.address, owner.instance, owner.process, is_ipc
                )
                found.setdefault((claim.instance, owner.instance), Finding.at(0, claim.instance, details, claim.where))
        return found

    def _place(self, claim: _Claim) -> tuple[str, ...]:
        """Return what two claims share if they clash. Ports belong to a host, and ipc paths to a container."""
        instance = self._scenario.instances[claim.instance]
        if claim.address.startswith("tcp://"):
            return instance.host, str(_port_of(claim.address))
        return instance.host, instance.container or "", claim.address

    def _claims(self, ranks: Sequence[Rank], steps: Sequence[int]) -> Iterator[_Claim]:
        """Yield the binds of every rank of a group. Each rank is so many steps away from rank 0."""
        by_setting: dict[str, list[_Series]] = defaultdict(list)
        for series in self._series(ranks):
            if series.first.address.startswith("ipc://"):
                yield from self._paths(series, ranks, steps)
            elif setting := setting_for(series.first.address, self._settings[series.first.instance]):
                by_setting[setting.name].append(series)
        for name, own in by_setting.items():
            yield from self._ports(name, own, ranks, steps)

    def _series(self, ranks: Sequence[Rank]) -> Iterator[_Series]:
        """Yield each socket that both rank 0 and rank 1 have bound."""
        sockets: dict[tuple[object, ...], dict[int | None, events.EndpointOpened]] = defaultdict(dict)
        for bind in self._binds:
            if (rank := self._rank_of(bind, ranks)) in (0, 1):
                sockets[_worker_of(bind.process), bind.type, bind.where].setdefault(rank, bind)
        for (worker, *_), binds in sockets.items():
            if len(binds) == 2:
                yield _Series(binds[0], binds[1], str(worker))

    def _setting(self, instance: str, name: str) -> AddressSetting | None:
        return next((each for each in self._settings[instance] if each.name == name), None)

    def _ports(self, name: str, own: list[_Series], ranks: Sequence[Rank], steps: Sequence[int]) -> Iterator[_Claim]:
        """Yield the ports that count from one setting, such as kv_port."""

        def start(instance: str) -> int:
            setting = self._setting(instance, name)
            return setting.ports.start if setting else 0

        def offset(bind: events.EndpointOpened) -> int:
            return _port_of(bind.address) - start(bind.instance)

        kept, band_end, growth, shift = self._kept(ranks), 0, 0, 0
        for series in sorted(own, key=lambda each: offset(each.first)):
            first, stride = offset(series.first), offset(series.second) - offset(series.first)
            if first >= band_end:
                # A band of ports that begins just where another ends is put behind it. So it moves with the size.
                shift = shift + growth if first == band_end else 0
                band_end, growth = first + kept * stride, (len(ranks) - kept) * stride
            for rank, step in zip(ranks, steps, strict=True):
                if start(rank.instance):
                    address = f"tcp://0.0.0.0:{start(rank.instance) + first + shift + step * stride}"
                    yield _Claim(rank.instance, f"engine{rank.number}{series.worker}", address, series.first.where)

    def _paths(self, series: _Series, ranks: Sequence[Rank], steps: Sequence[int]) -> Iterator[_Claim]:
        """Yield the ipc paths of one series. Each number in them is a setting's value, or steps with the rank."""
        first, second = _NUMBER.split(series.first.address), _NUMBER.split(series.second.address)
        if first[::2] != second[::2]:
            return
        from_settings: dict[int, str] = {}
        for setting in (each for each in self._settings[series.first.instance] if each.path == ""):
            values = [self._value(rank.instance, setting.name) for rank in ranks]
            places = [index for index, pair in enumerate(zip(first, second, strict=True)) if [*pair] == values[:2]]
            if places:
                from_settings[places[0]] = setting.name
            elif len(set(values)) > 1:  # The ranks' settings differ, and we cannot tell where they go.
                return
        for rank, step in zip(ranks, steps, strict=True):
            parts = list(first)
            for index in range(1, len(parts), 2):
                if index in from_settings:
                    parts[index] = self._value(rank.instance, from_settings[index])
                else:
                    parts[index] = str(int(first[index]) + step * (int(second[index]) - int(first[index])))
            yield _Claim(rank.instance, f"engine{rank.number}{series.worker}", "".join(parts), series.first.where)

    def _value(self, instance: str, name: str) -> str:
        setting = self._setting(instance, name)
        return setting.value if setting else ""


def _worker_of(process: str) -> str:
    """Return the end of a process's name, such as ".worker1", or "" for an engine."""
    _, found, number = process.partition("worker")
    return f".worker{number}" if found else ""


def _port_of(address: str) -> int:
    return int(address.rpartition(":")[2])
