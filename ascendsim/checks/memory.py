"""The code `device-full` says that the workers on a device need more memory than it has. See docs/memory.md."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ascendsim import events
from ascendsim.findings import Details, Finding, Severity

_LEAST_DOUBT_BYTES = 128 << 20


class DeviceFull(Details, check="address", code="device-full", cause=("host",)):
    """The workers on one device need more memory than the device has."""

    instances: tuple[str, ...]
    host: str
    device: int
    used_bytes: int  # This is the sum of the parts below, up to `beside_torch_bytes`.
    hbm_bytes: int
    weights_bytes: int = 0
    kv_bytes: int = 0
    activation_bytes: int = 0
    graph_bytes: int = 0
    buffer_bytes: int = 0
    other_bytes: int = 0
    beside_torch_bytes: int = 0
    full_load_bytes: int = 0  # The workers would use so much if each had its largest batch.

    def describe(self) -> str:
        parts = {
            "weights": self.weights_bytes,
            "KV cache": self.kv_bytes,
            "activations": self.activation_bytes,
            "graphs": self.graph_bytes,
            "HCCL buffers": self.buffer_bytes,
            "other memory of torch": self.other_bytes,
            "beside torch": self.beside_torch_bytes,
        }
        listed = ", ".join(f"{name} {nbytes / 2**30:.2f}" for name, nbytes in parts.items() if nbytes)
        verb = "needs" if len(self.instances) == 1 else "need"
        return (
            f"{' and '.join(self.instances)} {verb} {self.used_bytes / 2**30:.2f} GiB of device {self.device} "
            f"on {self.host}, which has {self.hbm_bytes / 2**30:.2f} GiB ({listed})"
        )


class MemoryCheck:
    """This check adds up what the workers hold on each device, and keeps the worst overflow of each."""

    def __init__(self) -> None:
        self._claims: dict[tuple[str, int], dict[tuple[str, str], events.DeviceClaimed]] = defaultdict(dict)
        self._machines: dict[str, str] = {}
        self._worst: dict[tuple[str, int], Finding] = {}

    def on(self, event: events.Event) -> None:
        match event:
            case events.InstanceLaunched():
                self._machines[event.instance] = event.machine
            case events.DeviceClaimed():
                self._on_claim(event)
            case events.InstanceDown(instance=instance) | events.InstanceStopped(instance=instance):
                for claims in self._claims.values():
                    for key in [key for key in claims if key[0] == instance]:
                        del claims[key]

    def _on_claim(self, claim: events.DeviceClaimed) -> None:
        # Containers on one machine share its devices.
        claim = replace(claim, host=self._machines.get(claim.instance) or claim.host)
        device = claim.host, claim.device
        self._claims[device][claim.instance, claim.process] = claim
        if finding := _judge(list(self._claims[device].values()), claim):
            worst_so_far = self._worst.get(device, finding)
            self._worst[device] = max(worst_so_far, finding, key=_badness)

    def findings(self) -> Iterator[Finding]:
        """Yield one finding for each group of instances, about the fullest of their devices."""
        groups: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
        for finding in self._worst.values():
            assert isinstance(finding.details, DeviceFull)
            groups[finding.details.instances].append(finding)
        for findings in groups.values():
            fullest = max(findings, key=_badness)
            others = len(findings) - 1
            yield replace(fullest, message=f"{fullest.message} ({others} more like it)") if others else fullest


def _badness(finding: Finding) -> tuple[bool, int]:
    """Return a sort key: an error is worse than a warning, and then more memory is worse than less."""
    assert isinstance(finding.details, DeviceFull)
    return finding.severity == "error", finding.details.used_bytes


def _judge(claims: Sequence[events.DeviceClaimed], last: events.DeviceClaimed) -> Finding | None:
    """Return a finding if the claims on one device may not fit into it.

    It is an error if what the run has used is over the limit by more than our estimate can be wrong. Otherwise it is a
    warning. The memory of graphs is the least certain figure, so we assume that half of it may be wrong.
    """
    uses = [claim.use for claim in claims]
    use = events.MemoryUse(*(sum(part) for part in zip(*uses, strict=True)))
    at_rest = sum(use) - use.activation_bytes
    reached = max(claim.use.activation_bytes for claim in claims)  # Two workers may never peak at once.
    largest = sum(max(claim.use.activation_bytes, claim.largest_batch_bytes) for claim in claims)
    if at_rest + largest <= last.hbm_bytes:
        return None
    doubt = max(use.graph_bytes // 2, _LEAST_DOUBT_BYTES)
    severity: Severity = "error" if at_rest + reached - doubt > last.hbm_bytes else "warning"
    use = use._replace(activation_bytes=reached if severity == "error" else largest)
    names = tuple(dict.fromkeys(claim.instance for claim in claims))
    details = DeviceFull(
        names, last.host, last.device, sum(use), last.hbm_bytes, **use._asdict(), full_load_bytes=at_rest + largest
    )
    finding = Finding.at(last.time_ns, names[-1], details, last.where, severity=severity)
    if severity == "warning":
        return replace(finding, message=f"With its largest batch, by our estimate, {finding.message}")
    return finding
