"""This benchmark checks the deployments that vllm-ascend tests on its own hardware. See docs/check.md."""

import functools
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from measure import parser
from packaging.version import Version
from ruamel.yaml import YAML
from surveying import survey

from ascendsim.preflight.planning.building import Plan, build
from ascendsim.preflight.reading.sources import read_launches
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


def plan_of(file: Path, device: str, target: str) -> Plan:
    return build(read_launches([file], {}), None, [f"device={device}"], target=target)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--most-workers", type=int, default=64, help="0 only reads")
    arguments.add_argument("--only", default="", help="a pattern for the files' names")
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    attempts = {
        file.name: functools.partial(plan_of, file, device, options.target)
        for file, device in scheduled(configs(options.target))
        if re.search(options.only, file.name)
    }
    print(f"{len(attempts)} configs: {dict(survey(attempts, options))}")


if __name__ == "__main__":
    main()
