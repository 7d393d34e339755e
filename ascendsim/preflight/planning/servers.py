"""This module reads one `vllm serve` command: its model, flags and environment, and the line of each."""

import itertools
import json
import re
from dataclasses import dataclass, field
from typing import Any

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.launches import Server
from ascendsim.preflight.reading.shell.places import Place
from ascendsim.preflight.reading.shell.state import PLACEHOLDER, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS, VANISHES, is_unknown, plain
from ascendsim.preflight.reading.spotting import names_a_secret
from ascendsim.scenario import flags
from ascendsim.scenario.cluster import DEVICES, POOL_FILES
from ascendsim.scenario.document import Document, parse
from ascendsim.scenario.set_aside import part_needing

ADDRESS_FLAGS = ("data-parallel-address", "master-addr")
ADDRESS_VARIABLES = ("VLLM_HOST_IP", "HCCL_IF_IP")
_HTTP_PORT = 8000
# These get no stand-in. With one, the server would turn our client away, or the hub would turn the server away.
_LOGINS = ("--api-key", "VLLM_API_KEY", "--hf-token", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "MODELSCOPE_API_TOKEN")
_DECISIVE_VARIABLES = re.compile(rf"{DEVICES}|PYTHONHASHSEED|ASCEND_BASE_PORT|(VLLM|MC)_(?!.*(PATH|DIR|ROOT|IP)$).*")
_TAKES_A_VALUE = re.compile(
    r"--(?!no-|enable|disable).*(port|size|local|len|rank|addr(ess)?|config|seqs|tokens|host|model|seed)$"
)


@dataclass
class Served:
    """This is one `vllm serve` command, parsed into its model, its flags and its environment."""

    server: Server
    model: str
    args: dict[str, Any]  # An address that cannot be known is still a mark here.
    env: dict[str, str]
    offsets: dict[str, int] = field(default_factory=dict)  # This is the position of each flag in the script.
    names: str | list[str] = ""  # This is the value of --served-model-name.
    api_keys: list[str] = field(default_factory=list)  # The server accepts any of these.
    machine: str = ""
    files: dict[str, str] = field(default_factory=dict)  # This has the text of each pool's config file, by path.

    @property
    def place(self) -> Place:
        return self.server.command.place

    @property
    def port(self) -> str:
        return str(self.args.get("port", _HTTP_PORT))

    def where(self, flag: str = "", *words: str) -> str:
        """Return the line of the first word that is found after the flag, or else before it.

        Otherwise return the flag's line.
        """
        command = self.server.command
        start = self.offsets.get(flag, command.start)
        text = command.script.text
        line_start = text.rfind("\n", 0, start) + 1
        for word in words:
            pattern = re.compile(rf"(?m)^[^#\n]*?(?<![\w-])({re.escape(word)})(?![\w-])")
            if found := pattern.search(text, line_start, command.end):
                return command.script.where(found.start(1))
            if earlier := list(pattern.finditer(text, 0, start)):
                return command.script.where(earlier[-1].start(1))
        return command.script.where(start)

    def broken_json(self) -> tuple[str, str] | None:
        """Return the line and column of the first mistake in a flag's JSON, and a remedy."""
        for flag, value in self.args.items():
            if isinstance(value, str) and value.lstrip().startswith("{"):
                try:
                    json.loads(value)
                except json.JSONDecodeError as error:
                    if _is_at_a_trailing_comma(value, error.pos):
                        position = value.rfind(",", 0, error.pos + 1)
                        remedy = "Remove this comma. JSON allows none before a bracket"
                    else:
                        position = error.pos
                        remedy = error.msg
                    return self._column(flag, value, position), f"{remedy}, in --{flag}."
        return None

    def _column(self, flag: str, value: str, position: int) -> str:
        """Find a position of a value in the script.

        Quotes and variables differ between them, so the longest match decides.
        """
        script = self.server.command.script
        start = self.offsets.get(flag, 0)
        for reach in (200, 40, 12, 4, 1):
            before = value[max(0, position - reach) : position]
            after = value[position : position + reach + 1]
            pattern = re.compile("(" + _loosely(before) + ")" + _loosely(after))
            if found := pattern.search(script.text, start) or pattern.search(script.text):
                return script.where(found.end(1), column=True)
        return script.where(start)


def _is_at_a_trailing_comma(text: str, position: int) -> bool:
    """Return whether a JSON error is such a comma. Python points at the bracket or at the comma, by its version."""
    return bool(re.search(r",\s*[}\]]$", text[: position + 1]) or re.match(r",\s*[}\]]", text[position:]))


def _loosely(text: str) -> str:
    """Return a regular expression for the text, in which a double quote may have a backslash before it."""
    return re.escape(text).replace('"', r'\\?"')


def _words_of(server: Server, reading: Reading) -> tuple[list[str], dict[str, int]]:
    """Return the command's words, and the offset of each flag. An unset variable stays only where a value is due."""
    command, unknowns = server.command, reading.unknowns
    words: list[str] = []
    offsets: dict[str, int] = {}
    for word, offset, following in zip(command.words, command.offsets, [*command.words[1:], "--"], strict=False):
        wanted = _TAKES_A_VALUE.match(words[-1]) if words else following.startswith("-")
        if word.startswith(VANISHES) and not wanted:
            reading.notes[f"{unknowns.spelt(word)} is not set, and is assumed to be empty."] = None
            continue
        words.append(word)
        if word.startswith("-"):
            offsets.setdefault(flags.long_name(re.split("[.=]", word)[0]), offset)
    return words, offsets


def read_server(server: Server, reading: Reading) -> Served:
    command, unknowns = server.command, reading.unknowns
    words, offsets = _words_of(server, reading)
    positional = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    if positional[1:]:
        if unknown := unknowns.first(positional[1]):
            raise unknown.error("the server's flags")
        where = command.script.where(command.offsets[command.words.index(positional[1])], column=True)
        raise ScenarioError("a second word stands before any flag", "Flags start with --.", where)
    try:
        pairs = flags.pairs(words[len(positional) :])
        pairs = [*_config_file(pairs, server, reading), *pairs]
        named = [str(value) for flag, value in pairs if flags.long_name(flag) == "model"]
        args = flags.normalise([pair for pair in pairs if flags.long_name(pair[0]) not in ("model", "config")])
    except ValueError as error:
        raise ScenarioError(unknowns.spelt(str(error)), "Correct the command.", command.where) from None
    if positional:
        model = positional[0]
    elif named:
        model = named[-1]
    else:
        model = ""
    served = Served(server, model, args, _environment(server, reading), offsets)
    served.names = args.get("served-model-name", "")
    keys = args.get("api-key") or server.command.env.get("VLLM_API_KEY", [])
    if not isinstance(keys, list):
        keys = [keys]
    served.api_keys = [str(key) for key in keys if key is not True]
    _settle_flags(served, reading)
    _map_devices(served)
    _read_pool_files(served, reading)
    return served


def _map_devices(served: Served) -> None:
    """Name a container's devices by their numbers on the machine. Inside, they count from 0."""
    if served.place.container and (mapped := served.place.container.devices) is not None:
        own = {str(number): str(device) for number, device in enumerate(mapped)}
        chosen = served.env[DEVICES].replace(" ", "").split(",") if DEVICES in served.env else own
        served.env[DEVICES] = ",".join(own[number] for number in itertools.takewhile(own.__contains__, chosen))


def _read_pool_files(served: Served, reading: Reading) -> None:
    """Read each config as it is when the server starts. A page's is only an example, so a default stands in for it."""
    for path in filter(None, map(served.env.get, POOL_FILES)):
        file = reading.read(path, served.server.command.folder, served.place)
        if file and not MARKS.search(file.text) and not served.server.origin.endswith(".md"):
            served.files[path] = file.text


def _config_file(pairs: list[tuple[str, Any]], server: Server, reading: Reading) -> list[tuple[str, Any]]:
    """Return the flags of the file that --config names, if there is one."""
    name = next((str(value) for flag, value in pairs if flag == "--config"), None)
    if name is None:
        return []
    if unknown := reading.unknowns.first(name):
        raise unknown.error("--config")
    if (file := reading.read(name, server.command.folder, server.command.place)) is None:
        raise ScenarioError(f"the --config file {name} is not here", "Put it beside the script.", server.command.where)
    if not isinstance(data := parse(file.text, Document(file.name)), dict):
        raise ScenarioError("a --config file is a mapping of flags to values", "Correct it.", file.name)
    return list(data.items())


def _settle_flags(served: Served, reading: Reading) -> None:
    """Drop the flags with logins, and drop or replace unknown values. Raise an error if the run needs one."""
    args, unknowns = served.args, reading.unknowns
    if isinstance(speculative := args.get("speculative-config"), dict) and "model" in speculative:
        # A draft model that is not here gets a stand-in.
        speculative["model"] = unknowns.spelt(str(speculative["model"]))
    _spell_needless_keys(args, reading)
    for flag, value in list(args.items()):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        is_needless = flag == "served-model-name" or part_needing(f"--{flag}")
        if f"--{flag}" in _LOGINS or (is_needless and (MARKS.search(text) or PLACEHOLDER.search(text))):
            reading.left_out[f"--{flag}"] = None
            del args[flag]
        elif flag == "host" and (MARKS.search(text) or PLACEHOLDER.fullmatch(text)):
            reading.notes[f"--host {unknowns.spelt(text)} cannot be known. 0.0.0.0 is used instead."] = None
            args[flag] = "0.0.0.0"
        elif re.fullmatch(r"\{\s*\.\.\.\s*\}", text):
            raise ScenarioError(f"--{flag} is left open, as {text}", "Write its JSON out.", served.where(flag))
        elif flag not in ADDRESS_FLAGS and (unknown := unknowns.first(text)):
            raise unknown.error(f"--{flag}")


def _spell_needless_keys(config: object, reading: Reading) -> None:
    """Let a secret, or a key that the run will set aside, keep the script's own text. So nobody is asked for it."""
    if isinstance(config, dict):
        for key, value in config.items():
            is_unknown_secret = isinstance(value, str) and MARKS.search(value) and names_a_secret(str(key), value)
            if is_unknown_secret or part_needing(str(key)):
                config[key] = reading.unknowns.spelt(str(value))
        for inner in config.values():
            _spell_needless_keys(inner, reading)
    elif isinstance(config, list):
        for inner in config:
            _spell_needless_keys(inner, reading)


def _environment(server: Server, reading: Reading) -> dict[str, str]:
    """Return the server's variables, without logins. Raise an error if the run needs an unknown value."""
    env = {}
    for name, value in server.command.env.items():
        unknown = reading.unknowns.first(value)
        if name in _LOGINS or (unknown and part_needing(name)):
            reading.left_out[name] = None
        elif name in ADDRESS_VARIABLES:
            env[name] = value
        elif names_a_secret(name, value):  # Nobody is asked for a secret.
            env[name] = reading.unknowns.spelt(value)
        elif unknown and _DECISIVE_VARIABLES.fullmatch(name) and (is_unknown(value) or not plain(value)):
            raise unknown.error(name)
        else:
            env[name] = reading.unknowns.spelt(plain(value))
            if is_unknown(value):
                reading.stand_ins[name] = None
    return env
