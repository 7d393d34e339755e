"""This benchmark gives the wall time of a run with the check `race`, against that of one without."""

import time

from measure import parser, workspace

from ascendsim import Scenario, load
from ascendsim.protocol.messages import Watch
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.sim.processes.servers import ServerPool

_ROUNDS = 3
_RUNS = (
    ("pd-mooncake",),
    ("kv-pool",),
    ("decode-bubble", "workload.output_tokens=100"),
    ("decode-bubble", "workload.output_tokens=100", "instances.server.args.enforce-eager=true"),
)


def wall_s(scenario: Scenario, target: str, servers: ServerPool, *, races: bool) -> float:
    began_s = time.monotonic()
    report = replay(scenario, Options(target, watch=Watch(races=races)), servers)
    if report.verdict != "pass":
        raise SystemExit(f"{report.replay} does not pass")
    return time.monotonic() - began_s


def main() -> None:
    target = parser(__doc__).parse_args().target
    with workspace(), ServerPool() as servers:
        for name, *overrides in _RUNS:
            scenario = load(name, overrides=["runner=real", *overrides])
            rounds = [[wall_s(scenario, target, servers, races=on) for on in (False, True)] for _ in range(_ROUNDS)]
            without, with_check = map(min, zip(*rounds, strict=True))
            print(name, *overrides, f"takes {with_check:.1f} s, {with_check / without:.2f} times as long", flush=True)


if __name__ == "__main__":
    main()
