"""With `frontend: real`, the driver is only the client. It learns from the legs which instances serve each request."""

from http import HTTPStatus

from ascendsim import events
from ascendsim.driver.proxy import ActiveRequest, Proxy
from ascendsim.interfaces import Leg
from ascendsim.protocol.request_ids import PROXY


class Client(Proxy):
    """The client sends requests to real frontends, and reads their HTTP answers.

    It tracks requests just as `Proxy` does, so the faults and the checks work with both.
    """

    def on_leg(self, leg: events.LegSubmitted) -> None:
        """Correct the request's route, because the real proxy has sent a leg to this instance."""
        if (active := self.active_requests.get(leg.request)) is None:
            return
        if self._stages[leg.instance] == "encode":
            active.encoder = active.instance = leg.instance
            return
        if len(active.route) == 1:
            active.route = (leg.instance,)
            active.instance = leg.instance
            return
        is_decode = self._stages[leg.instance] == "decode"
        active.route = (active.route[0], leg.instance) if is_decode else (leg.instance, active.route[-1])
        if is_decode or active.route[-1] not in self._decode_first:
            active.instance = leg.instance
            active.answered = False

    def on_answer(self, answer: events.LegAnswered) -> None:
        """Record only that the leg has answered. Its tokens reach the client in `on_part`."""
        if (active := self.active_requests.get(answer.request)) and active.instance == answer.instance:
            active.answered = True

    def on_part(self, part: events.ClientAnswered) -> None:
        """Take a part of an HTTP answer. The last part has a status, and ends the request."""
        if (active := self.active_requests.get(part.request)) is None:
            return
        self._take(active, part.tokens, part.time_ns)
        if part.status is None:
            return
        if part.status == HTTPStatus.BAD_REQUEST:
            self.end(active, "rejected", part.error)
        elif part.status != HTTPStatus.OK or part.error:
            self.end(active, "error", f"HTTP {part.status}: {part.error}" if part.status else part.error)
        elif part.finish is None:
            self.end(active, "error", f"status 200, and {len(active.tokens)} tokens", "no-finish")
        elif part.finish not in ("length", "stop"):
            self.end(active, "error", f"finish reason '{part.finish}'")
        else:
            self._complete(active)

    def on_down(self, instance: str) -> None:
        self.down.add(instance)  # Its connections are reset, and the proxy decides what follows.

    def abort(self, active: ActiveRequest) -> None:
        # Decode's server may hang up before its engine has the request. Then nobody tells prefill to free the blocks.
        if len(active.route) > 1 and not active.tokens:
            self._emit(events.HandoffCut(self._backend.now_ns, active.route[0]))
        super().abort(active)

    def _enter(self, active: ActiveRequest) -> None:
        """Send the whole request to the real proxy, or straight to the instance that serves it alone."""
        is_proxied = self._is_proxied(active)
        if not is_proxied:
            active.route = active.route[-1:]
        if active.route[-1] in self._decode_first:
            active.instance = active.route[-1]
        else:
            active.instance = active.route[0]
        request = active.request
        leg = Leg(
            request.number,
            request.prompt,
            request.max_tokens,
            images=request.images,
            sampling=request.sampling,
            priority=request.priority,
            adapter=request.adapter,
            tools=request.tools,
        )
        self._backend.submit(PROXY if is_proxied else active.instance, leg)

    def _is_proxied(self, active: ActiveRequest) -> bool:
        """Return whether the real proxy serves this route: a pair, or an encoder in a cluster that has no pairs."""
        stages = [self._stages[name] for name in active.route]
        if stages == ["prefill", "decode"]:
            return True
        has_pairs = {"prefill", "decode"} <= set(self._stages.values())
        return bool(active.encoder) and stages == ["all"] and not has_pairs
