"""This module reads the configs of vllm-ascend's own hardware tests. They come in three layouts.

`test_cases` lists deployments on one node. `deployment` has one command for each node. `templates` has one command for
each node too, which is filled in for each data-parallel rank.
"""

import functools
import itertools
import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.places import Container, Place
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import Unknown
from ascendsim.scenario.cluster import DEVICES, POOL_FILES, size_of

LAYOUTS = ("test_cases", "deployment", "templates")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_PORTS = ("SERVER_PORT", "ENCODE_PORT", "PD_PORT", "PROXY_PORT", "PREFILL_PORT", "DECODE_PORT")
_FIRST_PORT = 8100
_SIZES = re.compile(r"--(?:tensor|pipeline|data|prefill.context).parallel.size[ =](\d+)")
_MOST_DEVICES = 64
# The harness gives MemCache's memory to a process of its own, and none to the workers.
_STANDALONE = {
    f"ock.mmc.local_service.{key}": value
    for key, value in (("dram.size", "0GB"), ("hbm.size", "0GB"), ("storage.enabled", "false"))
}

Words = list[tuple[str, Value]]


class UpstreamTest:
    """This class turns the config of one of vllm-ascend's hardware tests into the commands that the test runs."""

    def __init__(self, root: Value, reading: Reading, folder: Path) -> None:
        self._root = root
        self._reading = reading
        self._folder = folder
        # The file's name may say which device the test runs on.
        reading.headings = re.sub(r"[\W_]", " ", Path(root.script.name).stem.upper()).replace(" A5", " 950")

    def commands(self) -> Iterator[Command]:
        if self._root["test_cases"]:
            return self._on_one_node(self._chosen_case())
        return self._by_node() if self._root["deployment"] else self._by_rank()

    def _chosen_case(self) -> Value:
        """Return the test case that --deployment picks, or else the first one."""
        cases = self._root["test_cases"].each()
        number = self._reading.deployment or 1
        if number > len(cases):
            raise ScenarioError(f"it has only {len(cases)} test cases", "Give a lower --deployment.", self._root.where)
        if len(cases) > 1:
            name = cases[number - 1]["name"].text
            text = f"Only the test case {name} was checked. --deployment picks 1 to {len(cases)}."
            self._reading.notes[text] = None
        return cases[number - 1]

    def _on_one_node(self, case: Value) -> Iterator[Command]:
        """Yield the servers of one entry of the layout `test_cases`."""
        ports = {name: str(_FIRST_PORT + index) for index, name in enumerate(_PORTS)}
        env = self._environment(case["envs"], {}) | self._pool(case["kv_pool"])
        env |= {name: port for name, port in ports.items() if env.get(name, "DEFAULT_PORT") == "DEFAULT_PORT"}
        several = case["epd_server_cmds"] or case["pd_server_cmds"]
        if not several:
            words = [
                (case["model"].text, case["server_cmd"]),
                *_words(case["server_cmd"]),
                *_words(case["server_cmd_extra"]),
            ]
            yield self._serve(case, words, env, Place())
        free = iter(env[DEVICES].split(",")) if DEVICES in env else map(str, range(_MOST_DEVICES))
        servers = several.each()
        server_envs = case["pd_server_envs"].each()[: len(servers)]
        for server, own in itertools.zip_longest(servers, server_envs):
            words = _words(server)
            sizes = _SIZES.findall(" ".join(word for word, _ in words))
            count = min(math.prod(map(size_of, sizes)), _MOST_DEVICES)
            devices = {DEVICES: ",".join(itertools.islice(free, count))}
            own_env = self._environment(own, env) if own else {}
            yield self._serve(server, words, env | own_env | devices, Place())

    def _by_node(self) -> Iterator[Command]:
        """Yield the servers of the layout `deployment`, one for each node."""
        sides = self._root["disaggregated_prefill"]
        decoders = [each.count() for each in sides["decoder_host_index"].each()]
        for index, node in enumerate(self._root["deployment"].each()):
            master = min(decoders) if index in decoders else 0
            known = self._addresses(index) | {"MASTER_IP": _address(master)}
            try:
                words = [(word, node["server_cmd"]) for word in shlex.split(node["server_cmd"].text)]
            except ValueError as error:
                raise ScenarioError(f"this command cannot be split: {error}", "Check its quotes.", node.where) from None
            env = self._environment(node["envs"], known) | known | self._pool(self._root["kv_pool"])
            yield node.command(self._filled(words, env), env, self._folder, self._node(index))

    def _by_rank(self) -> Iterator[Command]:
        """Yield the servers of the layout `templates`, one for each data-parallel rank."""
        templates = {each["node_index"].count(index): each for index, each in enumerate(self._root["templates"].each())}
        for position, node in enumerate(self._root["config"].each()):
            index = node["node_index"].count(position)
            template = templates.get(index)
            if template is None:
                raise ScenarioError("this node has no template", "Add one with its node_index.", node.where)
            addresses = self._addresses(index) | {"MASTER_IP": _address(0)}
            sizes = ["tp_size", "cp_size", "sp_size"]
            if node["nnodes"].count() == 1:
                sizes.append("pp_size")
            width = min(math.prod(node[key].count() for key in sizes), _MOST_DEVICES)
            known = {key.upper(): "1" for key in (*sizes, "pp_size", "nnodes")} | {"NODE_RANK": "0"}
            known |= self._environment(node, addresses, upper=True) | addresses
            known |= {"MODEL": self._root["model"].text, "NODE_INDEX": str(index), "CONFIG_INDEX": str(index)}
            for local in range(min(node["dp_size_local"].count(), _MOST_DEVICES)):
                known |= {
                    "LOCAL_RANK": str(local),
                    "PORT": str(node["port_start"].count() + local),
                    "DP_RANK": str(node["dp_rank_start"].count(0) + local),
                    "VISIBLE_DEVICES": ",".join(map(str, range(local * width, (local + 1) * width))),
                }
                env = {"HCCL_IF_IP": _address(index)} | self._pool(self._root["kv_pool"])
                env |= self._environment(template["envs"], known)
                words = [(known["MODEL"], template["server_cmd_template"]), *_words(template["server_cmd_template"])]
                yield self._serve(template, self._filled(words, known, keep=True), env, self._node(index))

    def _serve(self, holder: Value, words: Words, env: Mapping[str, str], place: Place) -> Command:
        """Return a `vllm serve` command with these words after it."""
        start = [(word, words[0][1] if words else holder) for word in ("vllm", "serve")]
        return holder.command([*start, *self._filled(words, env)], env, self._folder, place)

    def _node(self, index: int) -> Place:
        count = self._root["npu_per_node"].count(0)
        devices = tuple(range(min(count, _MOST_DEVICES))) or None
        return Place(f"node{index}", (_address(index),), Container("", self._root["npu_per_node"].where, "", devices))

    def _addresses(self, index: int) -> dict[str, str]:
        """Return the variables that tell a node its own address, and those of all the nodes."""
        nodes = {f"NODE_{each}_IP": _address(each) for each in range(min(self._root["num_nodes"].count(), 250))}
        return nodes | {"LOCAL_IP": _address(index), "HCCL_IF_IP": _address(index), "LWS_WORKER_INDEX": str(index)}

    def _environment(self, settings: Value, known: Mapping[str, str], *, upper: bool = False) -> dict[str, str]:
        """Return the settings as variables. Each may use the `known` variables, and the settings above it."""
        env: dict[str, str] = {}
        for name, value in settings.items():
            [(text, _)] = self._filled([(value.text, value)], {**env, **known})
            env[name.upper() if upper else name] = text
        return env

    def _filled(self, words: Sequence[tuple[str, Value]], known: Mapping[str, str], *, keep: bool = False) -> Words:
        """Replace the variables in the words. With `keep`, one that is not known is left for a later round."""

        def value_of(found: re.Match[str], where: str) -> str:
            name = found[1] or found[2]
            if (value := known.get(name, self._reading.given.get(name))) is not None:
                return value
            return found[0] if keep else self._reading.unknowns.mark(Unknown(found[0], where, name), unset=True)

        return [
            (_VARIABLE.sub(functools.partial(value_of, where=holder.where), word), holder) for word, holder in words
        ]

    def _pool(self, pool: Value) -> dict[str, str]:
        """Supply the config that the test's harness would write, and return the variable that names it."""
        if not pool:
            return {}
        if pool["type"].text == "memcache":
            local = {key: each.text for key, each in pool["config"]["local"].items()} | _STANDALONE
            name = POOL_FILES[1]
            text = "".join(f"{key} = {each}\n" for key, each in local.items())
        else:
            config = {key: _typed(each.text) for key, each in pool["config"].items()}
            config["master_server_address"] = f"{_address(0)}:{pool['master_port'].text}"
            name = POOL_FILES[0]
            text = json.dumps(config)
        path = f"/kv_pool/{name}"
        self._reading.supplied[path] = Script(path, text)
        return {name: path}


def _address(node: int) -> str:
    return f"198.19.255.{node % 250 + 1}"


def _words(value: Value) -> Words:
    return [(each.text, each) for each in value.each()]


def _typed(text: str) -> object:
    """Return the text as a boolean or an integer, if it spells one."""
    return json.loads(text.lower()) if re.fullmatch(r"true|false|0|[1-9]\d{0,18}", text.lower()) else text
