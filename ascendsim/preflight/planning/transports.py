"""This module reads what the scripts say of Mooncake and its transport, and gives the remedies that concern them."""

import math
from collections.abc import Iterator, Sequence

from ascendsim.checks.transport import NoFabricMemory, PoolOverHCCS, TooMuchRegistered
from ascendsim.findings import Details
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.targets.sources import mooncake_named_in

_FABRIC, _ROCE = "ASCEND_ENABLE_USE_FABRIC_MEM", "HCCL_INTRA_ROCE_ENABLE"
_ON_AN_A3 = "If the device is an A3, say so with --set device=a3."


def installed_mooncake(reading: Reading) -> str | None:
    """Return the version of Mooncake that the scripts install in place of the image's, if they pin one.

    A Markdown page does not count, because it also tells readers who have no image what to install.
    """
    texts = (script.text for name, script in reading.scripts.items() if not name.endswith(".md"))
    return next(filter(None, map(mooncake_named_in, texts)), None)


def use_fabric_memory(servers: Sequence[Served]) -> bool:
    """Return whether a server asks for fabric memory, which only an A3 has."""
    return any(each.env.get(_FABRIC) == "1" for each in servers)


def transport_remedies(details: Details, served: Served) -> Iterator[tuple[str, str]]:
    """Yield the line and the remedy for a finding of the check `transport`."""
    match details:
        case TooMuchRegistered():
            excess_gib = math.ceil((details.registered_bytes - details.limit_bytes) / 2**30)
            remedy = f"If it fails, make the KV cache {excess_gib} GiB smaller. On a 64 GB device, 0.75 for"
            yield served.where("gpu-memory-utilization"), f"{remedy} --gpu-memory-utilization is always enough."
        case PoolOverHCCS(refused=True):
            yield served.where("", _ROCE), f"Export {_ROCE}=1 for each server of the pool. {_ON_AN_A3}"
        case PoolOverHCCS():
            yield (
                served.where("", _FABRIC),
                f"Export {_FABRIC}=1 for each server of the pool, as upstream's guide does.",
            )
        case NoFabricMemory():
            yield served.where("", _FABRIC), f"Unset {_FABRIC}, and export {_ROCE}=1. {_ON_AN_A3}"
