"""This survey runs `single` and `pd-mooncake` on every published release from 0.11.0 on. See docs/targets.md.

A release that has a model runner V2 also runs `single` on that.
"""

import argparse
import functools
import sys
from pathlib import Path

from measure import remembered
from packaging.version import Version

from ascendsim import AscendsimError, load
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.output.junit import summary
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets import index
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_OLDEST = Version("0.11.0rc0")
_SHORT = "workload.requests=4"


def survey(release: str) -> dict[str, str]:
    runs = {"single": load("single", overrides=[_SHORT]), "pd-mooncake": load("pd-mooncake", overrides=[_SHORT])}
    try:
        if Path(resolve(release, None, Cache()).ascend.folder, "worker/v2/model_runner.py").exists():
            runs["V2"] = load("single", overrides=[_SHORT, "instances.server.env.VLLM_USE_V2_MODEL_RUNNER=1"])
        with ServerPool() as servers:
            return {name: summary(replay(scenario, Options(release), servers)) for name, scenario in runs.items()}
    except AscendsimError as error:
        return {"all": str(error)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*")
    parser.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = parser.parse_args()
    published = [str(each) for each in sorted(index.versions("vllm-ascend")) if each >= _OLDEST]
    outcomes: set[str] = set()
    for release in options.releases or published:
        found = remembered(options.resume, release, functools.partial(survey, release))
        print(release, *(f"{name}: {outcome[:400]}" for name, outcome in found.items()), sep="\n  ", flush=True)
        outcomes.update(found.values())
    sys.exit(0 if outcomes == {"pass"} else 1)


if __name__ == "__main__":
    main()
