"""This is the `sim` backend with `frontend: real`. It reads the legs from the HTTP that the API servers get."""

import contextlib
import itertools
import json
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ascendsim.events import ClientAnswered, GapHit, LegAnswered, LegSubmitted, Noted
from ascendsim.interfaces import Launch, Leg
from ascendsim.launch import completions
from ascendsim.launch.completions import Answer
from ascendsim.launch.setup import Setup
from ascendsim.protocol.commands import Delivery
from ascendsim.protocol.messages import HttpRequest
from ascendsim.protocol.notes import ONE_PROXY_WORKER
from ascendsim.protocol.request_ids import PROXY, header_id, request_number
from ascendsim.protocol.services import ConnectionKey
from ascendsim.scenario.addresses import ec_consumer_addresses
from ascendsim.scenario.roles import behind_the_proxy, roles_of
from ascendsim.sim.backend import SimBackend
from ascendsim.sim.network.web import Reader
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.snapshots import Snapshot
from ascendsim.sim.turns import Process
from ascendsim.sim.world import SimProcess

_MODULE = "ascendsim.guest.engine.real_frontend"
_EC_ADDRESSES = "--ec-consumer-zmq-addrs"
_FIRST_PROXY_PORT = 9000
_ID_HEADER = b"x-request-id"


class WebBackend(SimBackend):
    """This backend starts real API servers, and sends them HTTP."""

    serve = f"{_MODULE}:serve"

    def __init__(self, setup: Setup, servers: ServerPool, snapshot: Snapshot | None = None) -> None:
        super().__init__(setup, servers, snapshot)
        self._roles, self._proxied = roles_of(setup.scenario), behind_the_proxy(setup.scenario)
        self._addresses: dict[str, tuple[str, int]] = {}
        self._keys, self._numbers = dict[int, ConnectionKey](), itertools.count()
        self._answers: dict[ConnectionKey, Answer] = {}
        self._prefills: dict[int, str] = {}  # This instance has prefilled the request last.
        self._encoders: dict[int, str] = {}  # This one has encoded its images, and no other has got it since.
        self._images: dict[str, int] = {}  # A proxy may send an encoder only the image of a request.
        self._legs: Counter[int] = Counter()

    def start(self, launches: Sequence[Launch]) -> None:
        super().start(launches)
        self._addresses = {each.name: (_host_of(each), _port_of(each)) for each in launches}
        if self._setup.proxy_script:
            self._start_proxy(self._setup.proxy_script, launches)

    def _start_proxy(self, script: Path, launches: Sequence[Launch]) -> None:
        beside, text = launches[0], script.read_text(errors="replace")
        taken = {port for _, port in self._addresses.values()}
        port = next(port for port in itertools.count(_FIRST_PROXY_PORT) if port not in taken)
        self._addresses[PROXY] = beside.env["VLLM_HOST_IP"], port
        words = ["--host", beside.env["VLLM_HOST_IP"], "--port", str(port), *self._lists_of_servers()]
        words += self._ec_consumer_flags({each.name: each for each in launches}, text)
        if '"--workers"' in text:
            words += ["--workers", "1"]
            self._coordinator.world.emit(Noted, text=ONE_PROXY_WORKER)
        env, entry = self._environment(beside), pickle.dumps((f"{_MODULE}:proxy", (str(script), words)))
        self._coordinator.launch(self._server(env), SimProcess(PROXY, "", beside.host, ""), "proxy", env, entry)

    def _ec_consumer_flags(self, launches: Mapping[str, Launch], script: str) -> list[str]:
        """Return the flags with which a proxy can tell an encoder where to push. vLLM's own proxy has them."""
        consumers = [launches[name] for name in self._proxied["prefill"] or self._proxied["decode"]]
        addresses = [ec_consumer_addresses(each, self._setup.scenario) for each in consumers]
        if not (self._proxied["encode"] and any(addresses)):
            return []
        if _EC_ADDRESSES not in script or self._proxied["prefill"]:
            what = "a real proxy that cannot be told where an encoder pushes its embeddings"
            self._coordinator.world.emit(GapHit, instance=PROXY, what=what, where=None)
            return []
        return [_EC_ADDRESSES, ",".join(itertools.chain(*addresses)), "--ec-consumer-dp-size", str(len(addresses[0]))]

    def _lists_of_servers(self) -> Iterator[str]:
        """Yield the flags that tell a proxy its servers. Upstream's proxy for encoders has flags of its own."""
        for stage, names in self._proxied.items():
            own = [self._addresses[name] for name in names]
            if self._proxied["encode"]:
                yield f"--{stage}-servers-urls"
                yield ",".join(f"http://{host}:{port}" for host, port in own) or "disable"
            elif own:
                word = "prefiller" if stage == "prefill" else "decoder"
                yield from (f"--{word}-hosts", *(host for host, _ in own))
                yield from (f"--{word}-ports", *(str(port) for _, port in own))

    def submit(self, instance: str, leg: Leg) -> None:
        """Send the client's request, to the proxy or straight to an instance."""

        def on_part(answer: Answer, tokens: tuple[int, ...]) -> None:
            status = answer.status if answer.is_over else None
            self._coordinator.world.emit(
                ClientAnswered,
                request=leg.request,
                instance=instance,
                tokens=tokens,
                finish=answer.finish,
                status=status,
                error=answer.error,
            )
            if answer.is_over:
                del self._answers[key], self._keys[leg.request]

        only_chats = instance == PROXY and bool(self._proxied["encode"])
        path, body = completions.request_of(leg, self._setup.scenario.workload, as_chat=only_chats)
        self._images |= dict.fromkeys(completions.images_in(body), leg.request)
        key = self._keys[leg.request] = 0, next(self._numbers)
        self._answers[key] = Answer(on_part)
        headers = ((b"content-type", b"application/json"),)
        self.send(instance, key, "POST", path.encode(), headers, json.dumps(body).encode())

    def send(
        self,
        instance: str,
        key: ConnectionKey,
        method: str,
        target: bytes,
        headers: tuple[tuple[bytes, bytes], ...],
        content: bytes,
    ) -> None:
        host, port = self._addresses[instance]
        launch = self._launches.get(instance) or next(iter(self._launches.values()))
        request = HttpRequest(host, port, method, target, headers, content)
        self._web.open(SimProcess("", "client", launch.host, ""), key, request)

    def abort(self, instance: str, request: int) -> None:
        if key := self._keys.pop(request, None):
            del self._answers[key]
            self._web.hang_up(key)

    def _deliver(self, receiver: SimProcess, key: ConnectionKey, *message: Any) -> None:
        if isinstance(receiver, Process):
            super()._deliver(receiver, key, *message)
        elif key in self._answers:
            self._answers[key].read(*message)

    def _watch(self, server: SimProcess, request: HttpRequest) -> tuple[HttpRequest, Reader | None]:
        """Turn a request for a completion from an API server into a leg."""
        instance, world = server.instance, self._coordinator.world
        if instance == PROXY or not request.target.endswith(b"completions"):
            return request, None
        body: dict[str, Any] = {}
        with contextlib.suppress(ValueError, TypeError):
            body = dict(json.loads(request.content))
        by_image = next(map(self._images.get, completions.images_in(body)), None)
        if (number := request_number(f"cmpl-{body.get('user')}") if "user" in body else by_image) is None:
            world.emit(GapHit, instance=PROXY, where=None, what="a proxy that does not pass a request's `user` on")
            return request, None
        request = self._identified(request, body, number)
        encoder, stage = self._encoders.pop(number, None), self._roles[instance].stage
        if stage in ("encode", "prefill"):
            (self._encoders if stage == "encode" else self._prefills)[number] = instance
        prefill = self._prefill_of(number, instance, body)
        world.emit(
            LegSubmitted,
            request=number,
            instance=instance,
            prefill=prefill,
            encoder=None if stage == "encode" else encoder,
        )

        def on_part(answer: Answer, tokens: tuple[int, ...]) -> None:
            finish = (answer.finish or "error") if answer.is_over else None
            world.emit(
                LegAnswered,
                request=number,
                instance=instance,
                tokens=tokens,
                finish=finish,
                kv_transfer_params=None,
                error=answer.error,
            )

        return request, Answer(on_part).read

    def _prefill_of(self, number: int, instance: str, body: dict[str, Any]) -> str | None:
        """Return the instance that hands this leg its KV. If decode comes first, any prefill stands for that one."""
        if self._roles[instance].stage != "decode" or not body.get("kv_transfer_params"):
            return None
        return self._prefills.pop(number, None) or next(iter(self._proxied.get("prefill", ())), None)

    def _identified(self, request: HttpRequest, body: dict[str, Any], number: int) -> HttpRequest:
        """Tell every process under which id the engine will know the request. One without an id gets ours."""
        self._legs[number] += 1
        if not (name := dict(request.headers).get(_ID_HEADER, b"").decode() or body.get("request_id")):
            return request._replace(
                headers=(*request.headers, (_ID_HEADER, header_id(number, self._legs[number]).encode()))
            )
        for process in self._coordinator.processes:
            self._coordinator.deliver(process, Delivery.name_request, str(name), number)
        return request


def _host_of(launch: Launch) -> str:
    """Return an address at which the server listens. With `--host 127.0.0.1`, its host's own address is none."""
    host = str(launch.args.get("host") or "")
    return launch.env["VLLM_HOST_IP"] if host in ("", "0.0.0.0", "::") else host


def _port_of(launch: Launch) -> int:
    port = str(launch.args["port"])
    return int(port) if port.isdecimal() else 0
