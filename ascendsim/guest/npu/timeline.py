"""A worker's host and device timelines.

The host pays for the work that it is seen to do, at the device profile's prices. The device runs what was launched, in
order. Whenever it has nothing to run, that idle time goes to the phase that the host is in.

The host's time is owed rather than slept op by op, and is settled wherever another party could notice.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ascendsim.events import StepTimed, to_ns
from ascendsim.guest import kernel, schedules, this
from ascendsim.guest.kernel import on_main_thread
from ascendsim.guest.npu import sites

_PRICES = {
    "device_ops": "launch_us",
    "h2d_copies": "launch_us",
    "d2h_copies": "launch_us",
    "host_ops": "host_op_us",
    "syncs": "sync_us",
}

busy_until_ns = 0
phase = "engine"
stepping = False  # start-up is not timed
in_piece = False  # a piecewise graph's ops run eagerly here, and on a device the graph launches them
unread_copies = 0  # to the host, since the last sync
_owed_ns = _accounted_ns = _step_ns = _phase_ns = 0
_pass_ns: int | None = None
_slowdown = (1.0, 0)  # a factor, and until when
_batch: tuple[int, int, bool] | None = None
_idle: Counter[str] = Counter()
_counts: Counter[str] = Counter()
_spans: list[tuple[str, int, int]] = []


def now_ns() -> int:
    return kernel.now_ns + (_owed_ns if on_main_thread() else 0)


def spend(microseconds: float) -> None:
    global _owed_ns
    if on_main_thread():
        _owed_ns += round(microseconds * 1000 * this.spec.run.device.host_scale)


def settle(until_ns: int = 0) -> None:
    """Sleeps off what the host owes, or until that time if it is later."""
    global _owed_ns
    delay_ns = max(now_ns(), until_ns) - kernel.now_ns
    if on_main_thread():
        _owed_ns = 0
    if delay_ns > 0:
        kernel.sleep_ns(delay_ns)


def count(kind: str, op: str, times: int = 1) -> bool:
    """Whether it was part of a step. Of other threads' work, only the wait for a step's output is."""
    if not stepping or (in_piece and kind in ("device_ops", "host_ops")):
        return False
    if not on_main_thread() and (kind != "syncs" or sites.in_connector()):
        return False
    device = this.spec.run.device
    _counts[kind] += times
    spend(getattr(device, _PRICES[kind]) * times)
    if this.spec.run.watch.sites:
        sites.add(kind, op, times)
    if _PRICES[kind] == "launch_us" and _pass_ns is None:
        _account()
        _occupy(max(busy_until_ns, now_ns()), round(device.kernel_us * 1000) * times, "kernel")
    return True


def launch_attention(op: str) -> None:
    """Attention lies between the pieces of a piecewise graph."""
    global in_piece
    was, in_piece = in_piece, False
    count("device_ops", op)
    in_piece = was


def wait_for_others(ready_ns: int) -> None:
    """The device waits in a collective or for an earlier stage. A profiler counts that as busy too."""
    _account()
    start_ns = max(busy_until_ns, now_ns())
    if ready_ns > start_ns:
        _occupy(start_ns, ready_ns - start_ns, "communication")


def begin_pass() -> None:
    global _pass_ns
    _account()
    _pass_ns = max(busy_until_ns, now_ns())


def slow_down(factor: float, seconds: float) -> None:
    global _slowdown
    _slowdown = factor, kernel.now_ns + to_ns(seconds)


def end_pass(duration_ns: int) -> None:
    """A pass cannot end before its last kernel is launched. If that holds it up, it has gaps."""
    global _pass_ns, _accounted_ns
    start_ns, _pass_ns = max(busy_until_ns, now_ns()) if _pass_ns is None else _pass_ns, None
    factor, until_ns = _slowdown
    duration_ns = round(duration_ns * factor) if start_ns < until_ns else duration_ns
    gaps_ns = max(0, now_ns() - start_ns - duration_ns)
    _idle["forward"] += gaps_ns
    _occupy(start_ns + gaps_ns, duration_ns, "forward")
    _accounted_ns = now_ns()


def enter(name: str) -> None:
    global phase, _phase_ns
    if name != phase and on_main_thread():
        _account()
        if this.spec.run.watch.spans and stepping and now_ns() > _phase_ns:
            _spans.append((f"host:{phase}", _phase_ns, now_ns()))
        phase, _phase_ns = name, now_ns()


@contextmanager
def during(name: str) -> Iterator[None]:
    before = phase
    enter(name)
    try:
        yield
    finally:
        enter(before)


def begin_step(scheduled: Any) -> None:
    """A step lasts until the next one begins."""
    global stepping, _batch, _step_ns
    enter("prepare")
    watch = this.spec.run.watch
    if _batch and (watch.sites or watch.spans):
        head = _step_ns, this.spec.instance, this.spec.name, now_ns(), *_batch
        kernel.record(StepTimed(*head, tuple(_idle.items()), tuple(_counts.items()), *sites.take(), tuple(_spans)))
    for table in (_idle, _counts, _spans):
        table.clear()
    requests, tokens = len(scheduled.num_scheduled_tokens), scheduled.total_num_scheduled_tokens
    stepping, _batch, _step_ns = True, (requests, tokens, schedules.only_decodes(scheduled)), now_ns()


def tokens_in_step() -> int:
    return _batch[1] if _batch else 0


def _account() -> None:
    global _accounted_ns
    if _pass_ns is None and stepping:
        _idle[phase] += max(0, now_ns() - max(_accounted_ns, busy_until_ns))
    _accounted_ns = now_ns()


def _occupy(start_ns: int, duration_ns: int, name: str) -> None:
    global busy_until_ns
    busy_until_ns = start_ns + duration_ns
    if this.spec.run.watch.spans:
        _spans.append((f"device:{name}", start_ns, busy_until_ns))
