"""This module tells compose files, Kubernetes manifests and upstream's test configs apart."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight.manifests.compose import Compose
from ascendsim.preflight.manifests.kubernetes import Cluster, is_object
from ascendsim.preflight.manifests.upstream_tests import LAYOUTS, UpstreamTest
from ascendsim.preflight.manifests.values import Value
from ascendsim.preflight.shell.places import Place
from ascendsim.preflight.shell.state import Command, Reading


def commands_in(
    documents: Sequence[Value], reading: Reading, cluster: Cluster, env: Mapping[str, str], folder: Path, place: Place
) -> Iterator[Command]:
    """Yield the command of each container. `env` is that of `docker compose`."""
    yield from cluster.commands(documents, folder)
    for each in (each for each in documents if not is_object(each)):
        keys = each.data if isinstance(each.data, dict) else {}
        if "services" in keys:
            yield from Compose(each, reading, env, folder, place).commands()
        elif any(layout in keys for layout in LAYOUTS):
            yield from UpstreamTest(each, reading, folder).commands()
        elif "instances" in keys:
            raise ScenarioError("this is a scenario", "Use `ascendsim run` for it.", each.where)
        else:
            remedy = "Those have `services` or a `kind`. For another file, name the script that uses it."
            raise ScenarioError("this is neither a compose file nor a Kubernetes manifest", remedy, each.where)
