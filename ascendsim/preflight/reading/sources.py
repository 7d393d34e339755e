"""This module follows the scripts, pages and manifests that the user names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading import pages
from ascendsim.preflight.reading.launches import Launches
from ascendsim.preflight.reading.manifests.kubernetes import Cluster
from ascendsim.preflight.reading.manifests.values import is_manifest, read_documents
from ascendsim.preflight.reading.shell.files import Script, read_script
from ascendsim.preflight.reading.shell.markdown import is_markdown
from ascendsim.preflight.reading.shell.state import Reading

_LISTED = 12


def read_variables(settings: Sequence[str]) -> dict[str, str]:
    given = {}
    for number, setting in enumerate(settings, 1):
        name, equals, value = setting.rpartition("=") if setting[:1] in "$`[!" else setting.partition("=")
        if not (name and equals):
            where = f"--var number {number}"  # The word itself may be a secret that has lost its name.
            raise ScenarioError("this is not NAME=VALUE", "For example: --var local_ip=192.0.2.1", where)
        given[name.removeprefix("$") if name[1:].isalnum() else name] = value
    return given


def read_launches(paths: Sequence[Path], given: Mapping[str, str], deployment: int | None = None) -> Launches:
    return read_into(Reading(given, deployment=deployment), paths)


def read_into(reading: Reading, paths: Sequence[Path]) -> Launches:
    """Follow the files. After an error, `reading` still holds what has been read."""
    deployment = reading.deployment
    scripts = [read_script(path, reading.notes) for path in dict.fromkeys(paths)]
    if deployment and not any(is_markdown(script) or "test_cases" in script.text for script in scripts):
        raise ScenarioError(
            "--deployment picks from a Markdown page or a list of test cases, and none is named", "Leave it out."
        )
    reading.named = {os.path.basename(script.name): script for script in scripts}
    reading.scripts = {script.name: script for script in scripts}
    cluster = Cluster(reading)
    manifests = {script: read_documents(script) for script in filter(is_manifest, scripts)}
    for documents in manifests.values():
        cluster.add(documents)
    results: dict[Script, Launches | ScenarioError] = {}
    for script in scripts:
        results[script] = launches = Launches(reading, cluster, find_template=lambda _, name: _among(name, reading))
        try:
            if script in manifests:
                launches.follow_manifest(manifests[script], script.name)
            else:
                _follow(script, launches, deployment)
            for command in launches.launchers:
                remedy = "Put it beside the script, or name it on the command line too."
                raise ScenarioError(
                    "the launcher's template, such as run_dp_template.sh, is not here", remedy, command.where
                )
        except ScenarioError as error:
            results[script] = error
    everything = Launches(reading, cluster)
    for script, result in results.items():
        if os.path.abspath(script.name) in reading.included:
            continue  # another script calls it, with its arguments
        if isinstance(result, ScenarioError):
            raise result
        everything.servers += result.servers
        everything.proxies += result.proxies
        everything.masters += result.masters
    if not everything.servers:
        remedy = " ".join(["Name the script that holds `vllm serve`.", *reading.notes])
        raise ScenarioError("nothing in it starts a vLLM server", remedy, scripts[0].name)
    return everything


def _follow(script: Script, launches: Launches, number: int | None) -> None:
    if not is_markdown(script):
        launches.follow(script, launches.shell(script), script.name)
    elif found := pages.deployments(script):
        if number and number > len(found):
            raise ScenarioError(
                f"it has only {len(found)} deployments", f"Give --deployment 1 to {len(found)}.", script.name
            )
        chosen = found[number - 1] if number else next((each for each in found if each.transfers), found[0])
        if len(found) > 1:
            titles = [f"{index} ({each.title})" for index, each in enumerate(found, 1) if each is not chosen]
            others = ", ".join(titles[:_LISTED])
            if len(titles) > _LISTED:
                others += " and more"
            text = f"Of {script.name}, only the deployment at {chosen.title} was checked. --deployment picks {others}."
            launches.reading.notes[text] = None
        pages.follow(chosen, launches)


def _among(name: str, reading: Reading) -> Script | None:
    script = reading.named.get(os.path.basename(name))
    reading.included.update([os.path.abspath(script.name)] if script else [])
    return script
