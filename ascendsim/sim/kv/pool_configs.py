"""An instance gets a config for each kind of pool: its own, or else a default one, unless it unsets the variable."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from ascendsim.interfaces import Launch
from ascendsim.scenario.cluster import POOL_FILES
from ascendsim.scenario.schema import Scenario, source_of

_POOL_CONFIG = {
    "metadata_server": "P2PHANDSHAKE",
    "protocol": "ascend",
    "device_name": "",
    "master_server_address": "mooncake-master:50051",
    "global_segment_size": 8 << 30,
}
_MEMCACHE_CONFIG = "ock.mmc.local_service.protocol = device_rdma\nock.mmc.local_service.dram.size = 0GB\n"


def write_defaults(folder: Path) -> None:
    for name, content in zip(POOL_FILES, (json.dumps(_POOL_CONFIG), _MEMCACHE_CONFIG), strict=True):
        (folder / name).write_text(content)


def variables(launch: Launch, scenario: Scenario, folder: Path, note: Callable[[str], None]) -> dict[str, str]:
    """Return the variables that name the instance's configs. `folder` is the run's own."""
    env = {}
    for name in POOL_FILES:
        if not scenario.instances[launch.name].env.get(name, True):
            continue
        env[name] = str(folder / name)
        if name not in launch.env:
            continue
        copy = folder / f"{list(scenario.instances).index(launch.name)}-{name}"
        if (text := scenario.instances[launch.name].files.get(launch.env[name])) is not None:
            copy.write_text(text)
            env[name] = str(_without_ssd(copy, copy, note))
        elif os.path.isfile(own := source_of(scenario).path("instances", launch.env[name])):
            env[name] = str(_without_ssd(own, copy, note))
        else:
            note(f"The file {launch.env[name]} is not here, so a default config of the pool stands in for it.")
    return env


def _without_ssd(config: Path, copy: Path, note: Callable[[str], None]) -> Path:
    """Return a pool's config. If it names a folder on the server's SSD, return a copy that names one of this run."""
    own = json.dumps(str(copy.with_name("ssd"))).encode()
    text, count = re.subn(rb'("ssd_offload_path"\s*:\s*)"/[^"]*"', lambda key: key[1] + own, config.read_bytes())
    if not count:
        return config
    note("This run is without the server's SSD, so it set aside ssd_offload_path.")
    copy.write_bytes(text)
    return copy
