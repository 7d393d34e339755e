"""This benchmark checks the deployments that vllm-ascend tests on its own hardware. See docs/check.md."""

import functools
import re
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from measure import parser, remembered
from packaging.version import Version
from ruamel.yaml import YAML

from ascendsim.errors import AscendsimError
from ascendsim.preflight import judging
from ascendsim.preflight.planning.building import Plan, build
from ascendsim.preflight.reading.sources import read_launches
from ascendsim.replay.options import Options
from ascendsim.report.output.junit import summary
from ascendsim.scenario.scale import cut_down, running_workers
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets import index
from ascendsim.targets.cache import Cache

_DEVICES = {"a2": "910b3", "a3": "a3", "a3-560t": "a3", "310p": "310p3", "a5": "950dt"}  # by the schedule's section
_WANTED = r"[^/]*/(tests/SIT/cases/.*\.yaml|\.github/workflows/configs/(nightly|weekly)_config\.yaml)"


def configs(release: str) -> Path:
    def fetch(folder: Path, scratch: Path) -> None:
        archive = index.download("vllm-ascend", Version(release), scratch, prefer_wheel=False, progress=lambda _: None)
        with tarfile.open(archive) as files:
            for member in (each for each in files if re.fullmatch(_WANTED, each.name)):
                if stream := files.extractfile(member):
                    (folder / member.name.rpartition("/")[2]).write_bytes(stream.read())

    return Cache().ensure("tests", f"configs-{release}", fetch)


def scheduled(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield each config that upstream runs nightly or weekly, and the device that it runs on."""
    for schedule in ("nightly_config.yaml", "weekly_config.yaml"):
        sections = YAML(typ="safe").load(folder / schedule)
        for section, device in _DEVICES.items():
            for group in sections.get(section, {}).values():
                names = [each.get("config_file_path") for each in group.get("test_config") or ()]
                yield from ((folder / name, device) for name in names if name)


def judge(plan: Plan, options: Options, servers: ServerPool) -> str:
    report = judging.judge(plan, options, servers)[0]
    served = report.verdict != "pass" or report.metrics.get("completed")
    for finding in [each for each in report.findings if each.severity == "error"][:3]:
        print(" ", finding.instance, finding.message.replace("\n", " "), finding.where)
    print(*(f"  {each}\n" for each in report.notes if "stand-in played" in each), end="")
    return summary(report) if served else "only arguments: no request could be sent"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--most-workers", type=int, default=64, help="0 only reads")
    arguments.add_argument("--only", default="", help="a pattern for the files' names")
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    plans, outcomes = dict[str, Plan](), Counter[str]()
    for file, device in dict(scheduled(configs(options.target))).items():
        try:
            if re.search(options.only, file.name):
                plans[file.name] = build(read_launches([file], {}), None, [f"device={device}"], target=options.target)
        except AscendsimError as error:
            outcomes["no preset" if "no preset" in error.problem else "not read"] += 1
            print(f"{file.name}: {error.problem}", flush=True)
    sizes = {name: running_workers(cut_down(plan.scenario)[0]) for name, plan in plans.items()}
    with ServerPool() as servers:  # The quickest come first.
        for name in sorted(sizes, key=lambda name: sizes[name] * (4 if "-v4" in plans[name].scenario.model else 1)):
            job = functools.partial(judge, plans[name], Options(options.target), servers)
            is_run = sizes[name] <= options.most_workers
            outcome = remembered(options.resume, f"{options.target} {name}", job) if is_run else "not run"
            outcomes[outcome.partition(":")[0]] += 1
            print(f"{name}, {sizes[name]} workers: {outcome}", flush=True)
    print(f"{outcomes.total()} configs: {dict(outcomes)}")


if __name__ == "__main__":
    main()
