"""This benchmark counts what `ascendsim check` reads and judges of vllm-ascend's docs. See docs/check.md."""

import argparse
import functools
import re
import shlex
import tarfile
import zlib
from collections import Counter
from pathlib import Path

from measure import remembered
from packaging.version import Version

from ascendsim.errors import AscendsimError
from ascendsim.preflight import judging
from ascendsim.preflight.planning.building import Plan, build
from ascendsim.preflight.planning.servers import read_server
from ascendsim.preflight.reading import pages
from ascendsim.preflight.reading.launches import Launches
from ascendsim.preflight.reading.manifests.kubernetes import Cluster
from ascendsim.preflight.reading.shell.files import read_script
from ascendsim.preflight.reading.shell.markdown import Block
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.replay.options import Options
from ascendsim.report.output.junit import summary
from ascendsim.scenario.scale import cut_down, running_workers
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets import index
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET

_TEMPLATE_ARGUMENTS = dict(zip("123456789", ["0", "7100", "1", "0", "192.0.2.1", "12321", "1", "1", "1"], strict=True))


def documentation(release: str) -> Path:
    def fetch(folder: Path, scratch: Path) -> None:
        archive = index.download("vllm-ascend", Version(release), scratch, prefer_wheel=False, progress=lambda _: None)
        with tarfile.open(archive) as files:
            for member in (each for each in files if re.search(r"/docs/source/.*\.md$", each.name)):
                if stream := files.extractfile(member):
                    (folder / member.name.rpartition("/")[2]).write_bytes(stream.read())

    return Cache().ensure("tests", f"docs-{release}", fetch)


def plausible(name: str) -> str:
    """Return what a reader would put in for a placeholder, going by its name."""
    values = {
        "port": str(36000 + zlib.crc32(name.encode()) % 100 * 100),
        r"(^|_)ip|host|addr": "192.0.2.1",
        "rank|index|^1$": "0",
    }
    return next((value for pattern, value in values.items() if re.search(pattern, name, re.I)), "1")


def answering(attempt, given: dict[str, str]):  # type: ignore[no-untyped-def]
    """Repeat the attempt, with each --var that it asks for."""
    while True:
        try:
            return attempt(Launches(reading := Reading(given), Cluster(reading)))
        except AscendsimError as error:
            asked = re.search(r"--var ('.*'|\S+=VALUE)", error.remedy)
            name = asked and shlex.split(asked[1])[0].rpartition("=")[0]
            if not name or name in given:
                raise
            given[name] = "true" if error.remedy.endswith("=true'.") else plausible(name)


def is_read(block: Block, deployment: pages.Deployment) -> bool:
    def attempt(launches: Launches) -> bool:
        pages.follow(pages.Deployment([block], preludes=deployment.preludes), launches)
        served = [read_server(server, launches.reading) for server in launches.servers]
        if not any(flag.endswith("transfer-config") for each in served for flag in each.args):
            raise AscendsimError("no server has the config", " ".join(launches.reading.notes), block.script.where(0))
        return True

    try:
        template = re.search(r"\$\{?[2-7]\b", block.script.text)
        return bool(answering(attempt, dict(_TEMPLATE_ARGUMENTS) if template else {}))
    except AscendsimError as error:
        print("unread:", str(error).replace("\n", " "))
        return False


def judge(deployment: pages.Deployment, options: Options, most_workers: int, servers: ServerPool) -> str:
    def attempt(launches: Launches) -> Plan:
        pages.follow(deployment, launches)
        if not launches.servers:
            raise AscendsimError("no server")
        return build(launches, None, ())

    try:
        plan = answering(attempt, {})
        if running_workers(cut_down(plan.scenario)[0]) > most_workers:
            return "skipped: too many workers"
        report = judging.judge(plan, options, servers)[0]
        served = report.verdict != "pass" or report.metrics.get("completed")
        return summary(report) if served else "only arguments: no request could be sent"
    except AscendsimError as error:
        return "no preset: its model" if "no preset" in error.problem else f"not read: {error.problem}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default=DEFAULT_TARGET)
    parser.add_argument("--most-workers", type=int, default=64, help="0 only reads")
    parser.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = parser.parse_args()
    found = [
        deployment
        for page in sorted(documentation(options.target).iterdir())
        for deployment in pages.deployments(read_script(page, {}))
        if deployment.transfers
    ]
    read = [is_read(block, each) for each in found for block in each.servers if pages.Deployment([block]).transfers]
    print(f"{sum(read)} of {len(read)} commands are read ({sum(read) / len(read):.1%})", flush=True)
    outcomes: Counter[str] = Counter()
    with ServerPool() as servers:
        for number, each in enumerate(found):
            job = functools.partial(judge, each, Options(options.target), options.most_workers, servers)
            outcome = remembered(options.resume, f"{options.target} {options.most_workers} {number}", job)
            outcomes[outcome.partition(":")[0]] += 1
            if not outcome.startswith("no preset"):
                print(f"{Path(each.servers[0].script.name).name}, {each.title}: {outcome}", flush=True)
    print(f"{len(found)} deployments: {dict(outcomes)}")


if __name__ == "__main__":
    main()
