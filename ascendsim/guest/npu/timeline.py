"""This module keeps the time of a worker's host and of its device.

The host pays for the work that it is seen to do, at the device profile's prices. Each stream runs what was launched on
it, in order. Whenever no stream has anything to run, that idle time goes to the phase that the host is in.

The host does not sleep after each op. It adds up the time that it owes, and sleeps wherever another thread or process
could notice.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ascendsim.events import Cost, Site, StepTimed, to_ns
from ascendsim.guest.instrument import scheduler_output
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.npu import call_sites, stream_state

_PRICES = {
    "device_ops": "launch_us",
    "h2d_copies": "launch_us",
    "d2h_copies": "launch_us",
    "host_ops": "host_op_us",
    "syncs": "sync_us",
    "numpy_ops": "numpy_op_us",
    "python_lines": "python_line_us",
}
_LINES_PER_LAUNCH = 60  # A dense model runs 35 to 75 lines of Python for each launch of its forward pass.


class Timeline:
    """A timeline keeps the host's and the device's clocks of one worker."""

    def __init__(self) -> None:
        self.call_sites = call_sites.CallSites()
        self._idle_from_ns = 0  # No stream has work after this time.
        self.phase = "engine"
        self.stepping = False  # Start-up is not timed.
        self.ops_in_piece: int | None = None  # Outside a piecewise graph, this is None.
        self.unread_copies = 0  # This counts the copies to the host since the last sync.
        self._owed_ns = self._accounted_ns = self._step_ns = self._phase_ns = self._prefills = 0
        self._pass_ns: int | None = None
        self._slowdown = (1.0, 0)  # The factor holds until the time.
        self._batch: tuple[int, int, bool] | None = None
        self._idle: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._spans: list[tuple[str, int, int]] = []

    @property
    def busy_until_ns(self) -> int:
        return stream_state.current().busy_until_ns

    def now_ns(self) -> int:
        return this_process().now_ns() + (self._owed_ns if this_process().on_main_thread() else 0)

    def spend(self, microseconds: float) -> None:
        if this_process().on_main_thread():
            self._owed_ns += round(microseconds * 1000 * run_spec().device.host_scale)

    def settle(self, until_ns: int = 0) -> None:
        """Sleep for the time that the host owes, or until `until_ns` if that is later."""
        delay_ns = max(self.now_ns(), until_ns) - this_process().now_ns()
        if this_process().on_main_thread():
            self._owed_ns = 0
        if delay_ns > 0:
            this_process().sleep_ns(delay_ns)

    def count(self, kind: str, op: str, times: int = 1) -> bool:
        """Count an op, and return whether it is part of a step.

        In other threads, only the wait for a step's output is.
        """
        if not self.stepping:
            return False
        if self.ops_in_piece is not None and kind in ("device_ops", "host_ops") and this_process().on_main_thread():
            self.ops_in_piece += 1  # It runs eagerly only here. On a device, the graph launches it.
            return False
        if not this_process().on_main_thread() and (kind != "syncs" or call_sites.in_connector()):
            return False
        device = run_spec().device
        self._counts[kind] += times
        self.spend(getattr(device, _PRICES[kind]) * times)
        if kind == "device_ops" and self._pass_ns is not None and not run_spec().counts_python:
            self.spend(device.python_line_us * _LINES_PER_LAUNCH * times)
        if run_spec().watch.all_sites or (run_spec().watch.sites and kind == "syncs"):
            self.call_sites.add(kind, op, times, self.phase)
        if _PRICES[kind] == "launch_us" and self._pass_ns is None:
            self._account()
            self._occupy(max(self.busy_until_ns, self.now_ns()), round(device.kernel_us * 1000) * times, "kernel")
        return True

    def count_blocking_copy(self) -> None:
        """Count a copy to the device for which the host waits. `count` has charged its time."""
        if self.stepping and this_process().on_main_thread() and run_spec().watch.sites:
            self._counts["blocking_copies"] += 1
            if run_spec().watch.only_syncs:
                self.call_sites.add("blocking_copies", "copy", 1, self.phase)

    def count_graph_call(self, op: str, times: int = 1) -> None:
        """Count the replay of a graph, or the update of one of its tasks. Each costs more than another launch."""
        if self.count("device_ops", op, times):
            self.spend(run_spec().device.graph_us * times)

    def copy(self, nbytes: int) -> None:
        """Let the current stream carry so many bytes between the host and the device."""
        if self.stepping:
            if this_process().on_main_thread():
                self._account()
            duration_ns = to_ns(nbytes / run_spec().device.host_link_bytes_per_s)
            self._occupy(max(self.busy_until_ns, self.now_ns()), duration_ns, "copy")

    def count_python(self, site: Site) -> None:
        self._counts[site.kind] += 1
        self.spend(getattr(run_spec().device, _PRICES[site.kind]))
        self.call_sites.add_site(site, self.phase)

    def wait_for_others(self, ready_ns: int) -> None:
        """Let the device wait in a collective, or for an earlier stage. A profiler counts that time as busy too."""
        self._account()
        start_ns = max(self.busy_until_ns, self.now_ns())
        if ready_ns > start_ns:
            self._occupy(start_ns, ready_ns - start_ns, "communication")

    def begin_pass(self) -> None:
        self._account()
        self._pass_ns = max(self.busy_until_ns, self.now_ns())

    def slow_down(self, factor: float, seconds: float) -> None:
        self._slowdown = factor, this_process().now_ns() + to_ns(seconds)

    def end_pass(self, duration_ns: int) -> None:
        """End a forward pass.

        It cannot end before its last kernel is launched, so a slow host leaves idle time in it.
        """
        start_ns = max(self.busy_until_ns, self.now_ns()) if self._pass_ns is None else self._pass_ns
        self._pass_ns = None
        factor, until_ns = self._slowdown
        duration_ns = round(duration_ns * factor) if start_ns < until_ns else duration_ns
        gaps_ns = max(0, self.now_ns() - start_ns - duration_ns)
        self._idle["forward"] += gaps_ns
        self._occupy(start_ns + gaps_ns, duration_ns, "forward")
        self._accounted_ns = self.now_ns()

    def enter(self, name: str) -> None:
        if name != self.phase and this_process().on_main_thread():
            self._account()
            if run_spec().watch.spans and self.stepping and self.now_ns() > self._phase_ns:
                self._spans.append((f"host:{self.phase}", self._phase_ns, self.now_ns()))
            self.phase, self._phase_ns = name, self.now_ns()

    @contextmanager
    def during(self, name: str) -> Iterator[None]:
        before = self.phase
        self.enter(name)
        try:
            yield
        finally:
            self.enter(before)

    @contextmanager
    def counting_waits(self, name: str) -> Iterator[None]:
        """Count a connector's call in which the host sleeps, for a transfer, a message or another thread."""
        began_ns, syncs = this_process().now_ns() + self._owed_ns, self._counts["syncs"]
        yield
        if self.stepping and this_process().now_ns() > began_ns and syncs == self._counts["syncs"]:
            self._counts["connector_waits"] += 1
            if run_spec().watch.sites:
                self.call_sites.add("connector_waits", name, 1, self.phase)

    def begin_step(self, scheduled: Any) -> None:
        """Begin a step, and record the last one. A step lasts until the next one begins."""
        self.enter("prepare")
        watch = run_spec().watch
        if self._batch and (watch.sites or watch.spans):
            self._record_step(*self._batch)
        self._prefills = scheduler_output.prefills(scheduled) if watch.sites else 0
        for table in (self._idle, self._counts, self._spans):
            table.clear()
        requests, tokens = len(scheduled.num_scheduled_tokens), scheduled.total_num_scheduled_tokens
        self._batch = requests, tokens, scheduler_output.only_decodes(scheduled)
        self.stepping, self._step_ns = True, self.now_ns()

    def _record_step(self, requests: int, tokens: int, decoding: bool) -> None:
        spec = this_process().spec
        counts, hints = self.call_sites.take()
        sites = Counter[Site]()
        for (_, site), count in counts.items():
            sites[site] += count
        step = StepTimed(
            self._step_ns,
            instance=spec.instance,
            process=spec.name,
            end_ns=self.now_ns(),
            requests=requests,
            tokens=tokens,
            decoding=decoding,
            idle_ns=tuple(self._idle.items()),
            counts=tuple(self._counts.items()),
            sites=tuple(sites.items()),
            costs=tuple(_costs(counts)) if run_spec().watch.all_sites else (),
            hints=hints,
            spans=tuple(self._spans),
            prefills=self._prefills,
        )
        this_process().record(step)

    def tokens_in_step(self) -> int:
        return self._batch[1] if self._batch else 0

    def _account(self) -> None:
        if self._pass_ns is None and self.stepping:
            self._idle[self.phase] += max(0, self.now_ns() - max(self._accounted_ns, self._idle_from_ns))
        self._accounted_ns = self.now_ns()

    def _occupy(self, start_ns: int, duration_ns: int, name: str) -> None:
        stream_state.current().busy_until_ns = start_ns + duration_ns
        self._idle_from_ns = max(self._idle_from_ns, start_ns + duration_ns)
        if run_spec().watch.spans:
            self._spans.append((f"device:{name}", start_ns, self.busy_until_ns))


def _costs(counts: Mapping[tuple[str, Site], int]) -> Iterator[Cost]:
    device = run_spec().device
    for (phase, site), count in counts.items():
        if site.kind in _PRICES:
            yield Cost(site, phase, count * getattr(device, _PRICES[site.kind]) * 1000 * device.host_scale)
