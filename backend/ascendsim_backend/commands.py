"""This module turns a launch into the command that starts it on this machine."""

import json
import os
import pickle
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ascendsim.interfaces import Launch
from ascendsim.launch.environment import QUIET_ENV
from ascendsim.launch.setup import Setup
from ascendsim.protocol.messages import ProcessSpec, TargetSpec, Watch
from ascendsim.scenario.cluster import contained
from ascendsim.scenario.schema import Instance, source_of
from ascendsim.targets.cache import Cache
from ascendsim.targets.upstream_names import lost_names
from ascendsim_backend.binding import Binding
from ascendsim_backend.logs import Logs
from ascendsim_backend.messages import LOOPBACK, SPEC_VARIABLE, Command, ProbeSpec
from ascendsim_backend.supervisor.handle import Supervisor
from ascendsim_backend.supervisor.service import Service
from ascendsim_backend.weights import Weights

MASTER = "mooncake master"
_POOL = {"metadata_server": "P2PHANDSHAKE", "protocol": "ascend", "device_name": "", "global_segment_size": 1 << 30}
_ON_LOOPBACK = {"VLLM_HOST_IP": LOOPBACK, "HCCL_IF_IP": LOOPBACK} | {
    f"{library}_SOCKET_IFNAME": "lo" for library in ("GLOO", "TP", "HCCL")
}


class Commands:
    """This class builds the commands that start a run's servers and its Mooncake master, with the files they need."""

    def __init__(
        self, setup: Setup, binding: Binding, weights: Weights, supervisor: Supervisor, folder: Path, logs: Logs
    ) -> None:
        self._setup, self._binding, self._weights = setup, binding, weights
        self._supervisor, self._folder, self._logs = supervisor, folder, logs
        self._master = ""
        self._count = 0
        for name in ("home", "tmp", "site"):
            (folder / name).mkdir()
        shutil.copy(Path(__file__).parent / "probe" / "sitecustomize.py", folder / "site")

    def master(self) -> Command:
        port = self._supervisor.ask(Service.free_port, 0)
        metrics = self._supervisor.ask(Service.free_port, 0)
        self._master = f"{LOOPBACK}:{port}"
        flags = {"rpc_address": LOOPBACK, "rpc_port": port, "metrics_port": metrics}
        usage = subprocess.run([str(self._binding.master), "--help"], env=self._binding.env, capture_output=True)
        if b"-metrics_host" in usage.stdout:  # Older masters refuse this flag.
            flags["metrics_host"] = LOOPBACK
        flags |= self._setup.scenario.mooncake_master.model_dump(exclude_none=True)
        argv = [str(self._binding.master), *(f"--{flag}={value}" for flag, value in flags.items())]
        return Command(
            MASTER, argv, self._binding.env, str(self._folder), str(self._logs.file(MASTER)), port, http=False
        )

    def server(self, launch: Launch, own: Instance, *, plain: bool = False) -> Command:
        """Return the command of a server.

        `own` is the scenario's instance. `launch` also has the port and devices that it got. A plain server is the
        oracle, so it runs without the user's mocks: what spoils both sides alike would go unseen.
        """
        self._count += 1
        env = self._environment(launch, own)
        port = self._port(launch, own)
        args = contained(launch.args, self._setup.scenario) | {"host": LOOPBACK, "port": port}
        if not self._weights.has_tokenizer:
            args["skip-tokenizer-init"] = True
        spec = self._folder / f"probe-{self._count}"
        spec.write_bytes(pickle.dumps(self._spec(launch, plain)))
        argv = [self._binding.python, "-P", "-m", "ascendsim_backend.probe.serve", json.dumps(args)]
        log = str(self._logs.file(launch.name))
        http_port = None if args.get("headless") is True else port
        return Command(launch.name, argv, env | {SPEC_VARIABLE: str(spec)}, str(self._folder), log, http_port)

    def _spec(self, launch: Launch, plain: bool) -> ProbeSpec:
        setup, target = self._setup, self._setup.target
        run = replace(setup.run_spec(self._folder, str(self._weights.folder)), device=self._binding.profile)
        if plain:
            run = replace(run, mocks={}, watch=Watch())
        packages = {tree.package: str(tree.folder) for tree in (target.vllm, target.ascend)}
        server = TargetSpec(packages, str(target.vllm_version), setup.device.generation, lost_names=lost_names(target))
        process = ProcessSpec(run, launch.name, "frontend", 0, launch.host, {})
        return ProbeSpec(process, server, self._supervisor.socket_path, str(self._logs.folder))

    def _port(self, launch: Launch, own: Instance) -> Any:
        """Return the launch's port if it is free. Otherwise return any free one, unless the scenario names the port."""
        port = str(launch.args["port"])
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise self._error(launch, "args", f"the port cannot be {port}", "Name one from 1 to 65535.")
        if free := self._supervisor.ask(Service.free_port, int(port)):
            return free
        if "port" in own.args:  # whoever has it would get our requests
            raise self._error(launch, "args", f"port {port} is in use on this machine", "Name another, or none.")
        return self._supervisor.ask(Service.free_port, 0)

    def _environment(self, launch: Launch, own: Instance) -> dict[str, str]:
        env = {name: value for name, value in self._binding.env.items() if name not in own.env} | dict(launch.env)
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):  # the scenario's add to the binding's
            env[name] = os.pathsep.join(filter(None, (launch.env.get(name), self._binding.env.get(name))))
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(self._folder / "site"), env["PYTHONPATH"])))
        if self._master:
            env["MOONCAKE_CONFIG_PATH"] = self._pool_config(launch, own.files)
            env.pop("MOONCAKE_MASTER", None)
        env.setdefault("TRITON_CACHE_DIR", str(Cache().root / "triton"))  # By default it is in HOME, which is new.
        private = {
            "HOME": self._folder / "home",
            "TMPDIR": self._folder / "tmp",
            "NUMBA_CACHE_DIR": self._folder / "numba",
            "VLLM_CACHE_ROOT": Cache().root / f"vllm-cache-{self._setup.backend}",
            "ASCEND_PROCESS_LOG_PATH": self._logs.folder / "cann",
        }
        return (
            env
            | self._network(own)
            | {"NO_PROXY": "*", "no_proxy": "*"}
            | QUIET_ENV
            | {name: str(path) for name, path in private.items()}
            | {"PYTHONUNBUFFERED": "1"}
        )

    def _network(self, own: Instance) -> dict[str, str]:
        """Return the servers' addresses. The user's own settings count only outside a namespace, where they exist."""
        given = {**self._binding.env, **own.env} if self._setup.host_network else {}
        chosen = {name: value for name in _ON_LOOPBACK if (value := given.get(name))}
        if not chosen:
            return _ON_LOOPBACK
        # Without an address of its own, vLLM would look for a route to a public one.
        return {"VLLM_HOST_IP": chosen.get("HCCL_IF_IP", LOOPBACK)} | chosen

    def _pool_config(self, launch: Launch, files: Mapping[str, str]) -> str:
        """Write the pool's config: the scenario's own file if it exists, but with the run's own master."""
        config, named = _POOL, launch.env.get("MOONCAKE_CONFIG_PATH")
        text = files.get(named or "")
        if named and ((own := source_of(self._setup.scenario).path("instances", named)).is_file() or text):
            try:
                config = dict(json.loads(text or own.read_bytes()))
            except (OSError, ValueError, TypeError) as error:
                raise self._error(launch, "env", f"cannot read {own}: {error}", "Correct that file.") from None
        file = self._folder / f"mooncake-{self._count}.json"
        file.write_text(json.dumps(config | {"master_server_address": self._master}))
        return str(file)

    def _error(self, launch: Launch, key: str, problem: str, remedy: str) -> Exception:
        return source_of(self._setup.scenario).error(("instances", launch.name, key), problem, remedy)
