"""This module keeps in a scenario only the values that its run can read, and of those only what is no secret."""

import importlib.machinery
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ascendsim.launch.user_mocks import find_mocks
from ascendsim.preflight.planning.building import Plan
from ascendsim.preflight.reading.launches import Launches, options_of
from ascendsim.preflight.reading.spotting import is_plain, names_a_secret, without_credentials
from ascendsim.preflight.secrecy.declared import Declared, declared_by
from ascendsim.preflight.secrecy.redactor import EXPLANATION, OF_A_COMMAND, Redactor
from ascendsim.scenario.schema import Instance, Scenario, source_of
from ascendsim.targets.target import Target

# Libraries whose source we do not have read these, such as CANN, HCCL, Mooncake, MemCache, torch and Python.
_FAMILIES = re.compile(
    r"(VLLM|ASCEND|ACL|ACLNN|ATB|ASDOPS|HCCL|HCCP|LCCL|HIXL|ADXL|NPU|GE|TE|MC|MOONCAKE|MMC|MF|MEMFABRIC|LMCACHE|UCM|DS"
    r"|PYTORCH|GLOO|TRITON|NUMBA|OMP|KMP|MKL|OPENBLAS|NUMEXPR|LD|MALLOC|RAY|HF|TRANSFORMERS|TOKENIZERS|MODELSCOPE|LC"
    r")_\w+|(TORCH|PYTHON)\w+|TP_SOCKET_IFNAME|CPU_AFFINITY_CONF|PATH|LANG|TZ|(?i:(https?|all|no)_proxy)|ock\.[\w.]+"
)
_SETTING = re.compile(
    r"(?i).*(path|dir|home|file|preload|ifname|nics?|devices?|ip|hostname|addr|address|url|endpoint|proxy|port|range"
    r"|protocol|enable|mode|algo|conf|config|res|level|policy|type|backend|method|bind|size|bytes|warnings|encoding)"
    r"|LANG|LC_\w+|TZ"
)
_SMALL = re.compile(r"\d{1,3}|(?i:true|false)")
_NUMBER_STAND_INS = 900_000  # The target may want a number, as it does for the key of a watermark.
_LONGEST_NAME, _LONGEST_SHORT_FLAG = 200, 4
_CONF_LINE = re.compile(r"(\s*)([\w.-]+)(\s*=\s*)(.*)")


def show_names(launches: Launches, redactor: Redactor) -> None:
    """Let messages name the deployment's models, hosts, images and containers, also if a variable holds them."""
    commands = [each.command for each in launches.servers] + launches.proxies + launches.masters
    for command in commands:
        names = [*command.words[:1], command.place.machine, *command.place.names]
        for option, values in options_of(command).items():
            if re.search("(^model|hosts?|address)$", option):
                names += values[: 1 if option == "model" else None]
        if container := command.place.container:
            names += [container.name, container.image, *container.names]
        for name in names:
            if not OF_A_COMMAND.search(name):
                redactor.need(without_credentials(name))


def with_only_needs(plan: Plan, targets: Sequence[Target], redactor: Redactor) -> Plan:
    """Return the plan with a scenario that holds no secret. Notes say what was left out or replaced."""
    for target in targets:
        redactor.need(target.name)
    return reduced(plan, declared_by(targets, _own_modules(plan.scenario)), redactor)


def reduced(plan: Plan, declared: Declared, redactor: Redactor) -> Plan:
    scenario, needs = plan.scenario, _Needs(declared, redactor)
    redactor.public |= declared.strings
    redactor.search_the_files()
    for instance in scenario.instances.values():
        for name, value in _leaves({**instance.env, **instance.args}):
            if names_a_secret(name, value):
                redactor.learn(value)
    model = scenario.model if os.path.isdir(scenario.model) else redactor.value(scenario.model)
    changes = {
        "instances": {name: needs.instance(each) for name, each in scenario.instances.items()},
        "model": model,
    }
    if scenario.stands_in_for:
        changes["stands_in_for"] = needs.name(scenario.stands_in_for)
    clean, source = scenario.model_copy(update=changes), source_of(scenario)
    clean._source = replace(source, document=replace(source.document, data=None))
    for key, value in _leaves(clean.model_dump(exclude_unset=True)):
        redactor.need(key)
        redactor.need(value)
    if needs.unread:
        plan.reading.notes[f"Nothing reads these variables, so they were left out: {', '.join(needs.unread)}."] = None
    if needs.changed:
        plan.reading.notes[f"This run has stand-ins in {', '.join(needs.changed)}. {EXPLANATION}"] = None
    return replace(plan, scenario=clean)


def _own_modules(scenario: Scenario) -> Iterator[Path]:
    """Yield the user's own connectors and mocks, each as a file or as a package's folder."""
    for name, folder in find_mocks(scenario).user_packages.items():
        spec = importlib.machinery.PathFinder.find_spec(name, [folder])
        if spec:
            yield from map(Path, spec.submodule_search_locations or [str(spec.origin)])


def _leaves(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each single value as text, with the nearest key."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield str(key), ""
            yield from _leaves(inner, str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _leaves(inner, name)
    elif value is not None:
        yield name, str(value)


class _Needs:
    """This class copies instances without the values that a run does not read, and with stand-ins for secrets."""

    def __init__(self, declared: Declared, redactor: Redactor) -> None:
        self._declared, self._redactor = declared, redactor
        self.unread: dict[str, None] = {}  # These variables were left out.
        self.changed: dict[str, None] = {}  # These flags, variables and files have a stand-in.

    def instance(self, instance: Instance) -> Instance:
        clean = self._redactor.value
        env = {name: value for name, value in instance.env.items() if self._is_needed(name, value)}
        args = {self._flag_name(flag): value for flag, value in instance.args.items()}
        changes: dict[str, Any] = {
            "host": self.name(instance.host),
            "env": self._each(env, self._variable),
            "args": self._each(args, self._flag, "--"),
        }
        if instance.container:
            changes["container"] = self.name(instance.container)
        if instance.files:
            changes["files"] = self._each({clean(path): text for path, text in instance.files.items()}, self._file)
        return instance.model_copy(update=changes)

    def name(self, name: str) -> str:
        """Clean the name of a host, a container or a model. It may be a part of a command that prints it."""
        clean = self._redactor.outline if OF_A_COMMAND.search(name) else self._redactor.value
        return clean(name)[-_LONGEST_NAME:]

    def _each(self, values: Mapping[str, Any], clean: Callable[[str, Any], Any], prefix: str = "") -> dict[str, Any]:
        cleaned = {name: clean(name, value) for name, value in values.items()}
        for name, value in values.items():
            if "REDACTED" in str(cleaned[name]) or (not isinstance(value, str) and cleaned[name] != value):
                self.changed[name if name.startswith("-") else prefix + name] = None
        return cleaned

    def _is_needed(self, name: str, value: str | None) -> bool:
        """Return whether the run gets a variable. A small number or a switch hides nothing, so it always does."""
        if value is None or self._declared.reads_variable(name):
            return True
        if _FAMILIES.fullmatch(name) and not names_a_secret(name, value):
            return True
        if _SMALL.fullmatch(value) and not names_a_secret(name):
            return True
        shown = name if name.isidentifier() else self._redactor.outline(name)
        self.unread[shown] = None
        self._redactor.need(shown)
        self._redactor.suspect(value)
        return False

    def _variable(self, name: str, value: str | None) -> Any:
        is_read = self._declared.reads_variable(name) or _is_a_librarys(name, str(value))
        return self._single(name, value, is_read=is_read)

    def _flag_name(self, flag: str) -> str:
        """Clean a flag's name. It holds the value too, if the two are in one pair of quotes or lack their space."""
        name, rest = re.split(r"(?![a-z\d-])", flag, maxsplit=1)
        if flag.startswith("-") and len(flag) > _LONGEST_SHORT_FLAG:
            name, rest = "-", flag[1:]
        if flag in self._declared.flags or flag[1:] in self._declared.flags:
            return flag
        if rest and names_a_secret(name, rest):
            return f"{name} {self._redactor.stand_in(rest.strip())}"
        return self._redactor.value(name) + self._redactor.outline(rest)

    def _flag(self, flag: str, value: Any) -> Any:
        count = self._declared.values_of(flag)
        if " " in flag and isinstance(value, dict):  # A dot in its value has been taken for the start of a key.
            return True
        if not isinstance(value, list):
            return self._nested(flag, value, is_read=count != 0)
        # The parser refuses the words that a flag does not take, and quotes them.
        return [self._nested(flag, word, is_read=count is None or index < count) for index, word in enumerate(value)]

    def _nested(self, name: str, value: Any, *, is_read: bool) -> Any:
        if isinstance(value, list):
            return [self._nested(name, each, is_read=is_read) for each in value]
        if isinstance(value, dict):
            return {self._redactor.value(key): self._key(name, key, each, is_read) for key, each in value.items()}
        if isinstance(value, str) and is_read and not names_a_secret(name, value) and value.lstrip().startswith("{"):
            return self._json(name, value)
        return self._single(name, value, is_read=is_read)

    def _key(self, outer: str, key: str, value: Any, outer_is_read: bool = True) -> Any:
        if names_a_secret(outer):  # All that it holds is secret, as with a mapping of headers.
            return self._nested(outer, value, is_read=False)
        is_read = self._declared.reads_key(key.replace("-", "_")) or _is_a_librarys(key, str(value))
        return self._nested(key, value, is_read=is_read and outer_is_read)

    def _json(self, name: str, text: str) -> str:
        """Clean JSON that is still text. If it is broken, it stays so, because only its words are replaced."""
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            is_template = text.lstrip().startswith(("{%", "{{", "{#"))
            return self._redactor.value(text) if is_template else self._redactor.outline(text)
        clean = self._nested(name, data, is_read=True)
        if clean == data:
            return text
        indent = 2 if "\n" in text else None
        return json.dumps(clean, indent=indent)

    def _single(self, name: str, value: Any, *, is_read: bool) -> Any:
        if value is None or isinstance(value, bool):
            return value
        text, redactor = str(value), self._redactor
        if names_a_secret(name, text):
            redactor.learn(text)
            if text.startswith('{"'):
                return self._json(name, text)
            if text.isdecimal():
                return type(value)(_NUMBER_STAND_INS + redactor.number(text))
            return redactor.stand_in(text)
        if not isinstance(value, str) or is_plain(text) or (is_read and text.isdecimal()):
            return value
        if is_read or text in self._declared.strings or text in self._declared.flags:
            return redactor.value(text)
        redactor.suspect(text)
        return redactor.stand_in(text)

    def _file(self, path: str, text: str) -> str:
        """Clean a pool's config, which is JSON or has lines of `key = value`."""
        if text.lstrip().startswith(("{", "[")):
            return self._json("", text)
        return "\n".join(map(self._conf_line, text.split("\n")))

    def _conf_line(self, line: str) -> str:
        if line.lstrip().startswith("#"):
            return "#"
        if not (found := _CONF_LINE.fullmatch(line)):
            return self._redactor.outline(line)
        indent, key, equals, rest = found.groups()
        value, *comment = re.split(r"\s+#", rest.rstrip(), maxsplit=1)
        return f"{indent}{key}{equals}{self._key('', key, value)}{' #' if comment else ''}"


def _is_a_librarys(name: str, value: str) -> bool:
    """Return whether this looks like a setting of a library whose source we do not have."""
    return bool(_FAMILIES.fullmatch(name) and (_SETTING.fullmatch(name) or value.isdecimal()))
