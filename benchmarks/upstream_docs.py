"""This benchmark counts what `ascendsim check` reads and judges of vllm-ascend's docs. See docs/check.md."""

import functools
import re
import shlex
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import Any, cast

from measure import parser
from packaging.version import Version
from ruamel.yaml import YAML
from surveying import survey

from ascendsim.errors import AscendsimError
from ascendsim.preflight.planning.building import Plan, build
from ascendsim.preflight.planning.servers import read_server
from ascendsim.preflight.reading import pages
from ascendsim.preflight.reading.launches import Launches
from ascendsim.preflight.reading.manifests.kubernetes import Cluster
from ascendsim.preflight.reading.shell.files import Script, read_script
from ascendsim.preflight.reading.shell.markdown import Block, shell_blocks
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.targets import index
from ascendsim.targets.cache import Cache

_SUPPLIED = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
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


def key_of(deployment: pages.Deployment) -> str:
    first = deployment.servers[0].script
    return f"{Path(first.name).name}:{first.first_line}"


def typed(deployment: pages.Deployment, supplied: dict[str, Any], folder: Path) -> Script:
    """Save the page's blocks as its reader would, and return the script that starts them."""
    page = Path(deployment.servers[0].script.name)
    blocks = " ".join(f"{block.script.first_line}.sh" for block in deployment.servers)
    functions = [text for name, text in _SUPPLIED["functions"].items() if re.search(rf"\b{name} ", supplied["start"])]
    start = "\n".join([*functions, f"blocks=({blocks}) device={supplied.get('device', '')}", supplied["start"]])
    passed = "|".join(re.findall(r"\b(\w+)=", start))
    for block in shell_blocks(read_script(page, {})):
        text = re.sub(rf"(?m)^(export )?({passed})=.*$", "", block.script.text)
        for old, new in supplied.get("edit", {}).items():
            text = text.replace(old, new)
        (folder / f"{block.script.first_line}.sh").write_text(text)
    return Script(str(folder / page.name), start)


def plan_of(deployment: pages.Deployment) -> Plan:
    supplied = _SUPPLIED["deployments"].get(key_of(deployment), {})

    def attempt(launches: Launches) -> Plan:
        if "start" in supplied:
            script = typed(deployment, supplied, Path(folder))
            launches.follow(script, launches.shell(script), script.name)
        else:
            pages.follow(deployment, launches)
        if not launches.servers:
            raise AscendsimError("no server")
        return build(launches, supplied.get("model"), [f"device={supplied['device']}"] if "device" in supplied else ())

    with tempfile.TemporaryDirectory() as folder:
        return cast(Plan, answering(attempt, {}))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--most-workers", type=int, default=128, help="0 only reads")
    arguments.add_argument("--only", default="", help="a pattern for PAGE:LINE")
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    found = [
        deployment
        for page in sorted(documentation(options.target).iterdir())
        for deployment in pages.deployments(read_script(page, {}))
        if deployment.transfers and re.search(options.only, key_of(deployment))
    ]
    read = [is_read(block, each) for each in found for block in each.servers if pages.Deployment([block]).transfers]
    print(f"{sum(read)} of {len(read)} commands are read ({sum(read) / len(read):.1%})", flush=True)
    attempts = {key_of(each): functools.partial(plan_of, each) for each in found}
    print(f"{len(found)} deployments: {dict(survey(attempts, options))}")


if __name__ == "__main__":
    main()
