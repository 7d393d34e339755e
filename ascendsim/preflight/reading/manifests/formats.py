"""This module tells compose files, Kubernetes manifests and upstream's test configs apart."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ascendsim.preflight.reading.manifests.compose import Compose, Up
from ascendsim.preflight.reading.manifests.compose_files import is_compose, named_project
from ascendsim.preflight.reading.manifests.kubernetes import Cluster
from ascendsim.preflight.reading.manifests.objects import is_object
from ascendsim.preflight.reading.manifests.upstream_tests import LAYOUTS, UpstreamTest
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.state import Command, Reading


def commands_in(documents: Sequence[Value], reading: Reading, cluster: Cluster) -> Iterator[Command]:
    """Yield the command of each container of a file that the user names."""
    if not documents:
        return
    folder = Path(os.path.abspath(documents[0].script.name)).parent
    if is_compose(documents):
        if project := named_project(documents, reading):
            try:
                yield from Compose(project, Up(folder), reading).commands()
            finally:  # A file that extends a service of its own has read itself. It still counts as named.
                reading.included.discard(os.path.abspath(documents[0].script.name))
        return
    yield from cluster.commands(documents, folder)
    for each in (each for each in documents if not is_object(each)):
        keys = each.data if each.is_mapping else {}
        if any(layout in keys for layout in LAYOUTS):
            yield from UpstreamTest(each, reading, folder).commands()
        elif "instances" in keys:
            raise each.error("this is a scenario", "Use `ascendsim run` for it.")
        else:
            remedy = "Those have `services` or a `kind`. For another file, name the script that uses it."
            raise each.error("this is neither a compose file nor a Kubernetes manifest", remedy)
