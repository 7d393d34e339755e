"""This module judges which program a container starts, and whether the container lives as long as its server."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from ascendsim.findings import Details
from ascendsim.preflight.reading.containers import not_followed
from ascendsim.preflight.reading.problem import Problem
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.places import Container
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS, as_bash_has_them, plain

# No Dockerfile of vllm-ascend sets an entry point that starts vLLM.
UPSTREAM_IMAGE = re.compile(r"(.*/)?ascend/vllm-ascend([:@].*)?")
_COPIED_IMAGE = re.compile(r"(.*/)?vllm-ascend:v[\d.]+(rc\d+)?(-(a3|a5|310p|950\w*))?(-openeuler)?")
_NOT_A_SERVER = re.compile("router|proxy|exporter|operator|gateway|sidecar|controller")
_PROGRAM = re.compile(r"[^/-][^/]*|.*/s?bin/.*|.*\.(sh|py)|\./.*", re.S)  # Any other first word is a flag, or a model.
_ENGINE_FLAG = re.compile(r"--(tensor.parallel.size|kv.transfer.config|max.model.len|gpu.memory.utilization)\b")
_SHELL_WORD = re.compile(r"\w+=.*|(export|source|\.|cd|exec)|.*\s.*", re.S)
_THEN_ENDS = re.compile(r"(?:\s*\d?>>?&?\s*[^\s&]+)*\s*&(?:\s|#[^\n]*\n|echo\b[^\n;&|]*+)*+(?:#[^\n]*)?")
_SCRIPT = re.compile(r"\S+\.sh")
STARTS_VLLM = re.compile(r"\bvllm\s+serve\b|\bvllm\.entrypoints\.")


class NotAProgram(Details, check="script", code="not-a-program", cause=("container",)):
    """A container's command is written so that it does not start the server."""

    container: str
    reason: str

    def describe(self) -> str:
        return f"the container {self.container} does not start its server, because {self.reason}"


class ContainerEnds(Details, check="script", code="container-ends", cause=("container",)):
    """A container stops at once, because its script leaves the server in the background and ends."""

    container: str

    def describe(self) -> str:
        return f"the container {self.container} ends at once, because its script does not wait for the server"


class InitNeverEnds(Details, check="script", code="init-never-ends", cause=("container",)):
    """An init container keeps running, so the other containers of its pod never start."""

    container: str

    def describe(self) -> str:
        return f"the init container {self.container} never ends, so the pod's other containers never start"


def judge_lifetime(command: Command, started: Sequence[Command], reading: Reading) -> None:
    """Judge a container's command by the servers, proxies and masters that it has started."""
    container = command.place.container
    assert container
    first = reading.containers.get((command.place.machine, container.name))
    is_its_own = first is not None and first.where == command.where  # Otherwise it is a `docker exec`.
    if is_its_own:
        reading.own_commands.update(each.where for each in started)
    if not started:
        if hidden := _hidden_program(command, container, reading):
            not_followed(hidden, "Mount the script, or write the server's command out.", command.where, reading)
    elif container.ends_first:
        remedy = "Move it to `containers`, or make it a sidecar with `restartPolicy: Always`."
        _add(Problem(InitNeverEnds(container.name), container.where, remedy), reading)
    elif is_its_own and _ends_after(command, started[-1], reading):
        remedy = "Leave out the last &, or end the script with `wait`."
        _add(Problem(ContainerEnds(container.service or container.name), started[-1].where, remedy), reading)


def _ends_after(command: Command, last: Command, reading: Reading) -> bool:
    """Return whether the container's own script puts `last` into the background, and then ends."""
    texts = [plain(word) for word in command.words]
    texts += [file.text for word in command.words[:2] if (file := _script_named(word, command, reading))]
    return last.script.text in texts and bool(_THEN_ENDS.fullmatch(last.script.text, last.end))


def _hidden_program(command: Command, container: Container, reading: Reading) -> str:
    """Name what a container with vLLM and NPUs runs, if only its image has that."""
    if container.devices == () or container.ends_first or "vllm" not in container.image:
        return ""
    for word in command.words[:3]:
        if _SCRIPT.fullmatch(word) and not _script_named(word, command, reading):
            return f"the script {reading.unknowns.spelt(word)} of the container {container.name}"
    is_managed = container.pod or container.service  # A script may use `docker run` only to `docker exec` in it.
    if is_managed and container.devices and not command.words and not _COPIED_IMAGE.fullmatch(container.image):
        return f"the image's own command, in the container {container.name}"
    return ""


def _add(problem: Problem, reading: Reading) -> None:
    if problem not in reading.problems:
        reading.problems.append(problem)


def _script_named(word: str, command: Command, reading: Reading) -> Script | None:
    return reading.read(word, command.folder, command.place) if _SCRIPT.fullmatch(word) else None


def report(command: Command, reason: str, remedy: str, reading: Reading) -> None:
    assert command.place.container
    details = NotAProgram(command.place.container.service or command.place.container.name, reason)
    _add(Problem(details, command.where, remedy), reading)


def with_program(command: Command, reading: Reading, *, has_entry_point: bool, is_built: bool = False) -> Command:
    """Return the command that the container is meant to run. If it would not, that is a problem of the reading.

    With `has_entry_point`, the words start with one that replaces the image's own.
    """
    words = as_bash_has_them(command.words)
    if not words or not command.place.container:
        return command
    first, image = plain(words[0]), command.place.container.image
    if _SHELL_WORD.fullmatch(first) and not first.startswith("-") and STARTS_VLLM.search(" ".join(words)):
        if has_entry_point or UPSTREAM_IMAGE.fullmatch(image):
            remedy = "Give each word on its own, or start the command with bash -c."
            report(command, "no shell reads its command, and the first word names no program", remedy, reading)
        return through_shell(command, " ".join([words[0], *map(shlex.quote, words[1:])]))
    if re.fullmatch(r"(.*/)?(ba)?sh", first) and words[1:4] in (["-c", "vllm", "serve"], ["-lc", "vllm", "serve"]):
        remedy = "Make the whole command one argument, in quotes."
        report(command, "-c runs only the one word that follows it", remedy, reading)
        return replace(command, words=command.words[2:], offsets=command.offsets[2:])
    if has_entry_point or MARKS.match(words[0]) or not _lacks_a_program(words):
        return command
    entry_point = ["vllm"] if first == "serve" else ["vllm", "serve"]
    if not _is_meant_for_vllm(command, " ".join(entry_point), reading, is_built=is_built):
        return replace(command, words=[], offsets=[])
    offsets = [command.start] * len(entry_point) + command.offsets
    return replace(command, words=[*entry_point, *command.words], offsets=offsets)


def through_shell(command: Command, text: str) -> Command:
    return replace(command, words=["bash", "-c", text], offsets=[command.start] * 3)


def _lacks_a_program(words: list[str]) -> bool:
    if words[1:3] == ["vllm", "serve"]:
        return False
    return words[0] == "serve" or not _PROGRAM.fullmatch(plain(words[0]))


def _is_meant_for_vllm(command: Command, entry_point: str, reading: Reading, *, is_built: bool) -> bool:
    """Return whether arguments that name no program are meant for vLLM, and record what is known of the image."""
    assert command.place.container
    image = command.place.container.image
    name = image.rpartition("/")[2]
    has_engine_flag = any(map(_ENGINE_FLAG.match, command.words))
    if UPSTREAM_IMAGE.fullmatch(image) and not is_built:
        reason = "its arguments name no program, and vllm-ascend's images have no entry point that starts vLLM"
        report(command, reason, f"Put `{entry_point}` before the arguments.", reading)
    elif _COPIED_IMAGE.fullmatch(image) and not is_built:
        remedy = f"Upstream's image of that name has none that starts vLLM. Write `{entry_point}` as the entry point."
        not_followed(f"the entry point of {image}", remedy, command.where, reading)
    elif has_engine_flag or ("vllm" in name and not _NOT_A_SERVER.search(name)):
        text = f"{command.where}: the entry point of the image cannot be known, and is assumed to be `{entry_point}`."
        reading.notes[text] = None
    else:
        return False
    return True
