"""With `frontend: real`, the driver is only the client. It learns from the legs which instances serve each request."""

from dataclasses import replace
from http import HTTPStatus

from ascendsim import events
from ascendsim.driver.proxy import ActiveRequest, Proxy
from ascendsim.interfaces import Leg
from ascendsim.protocol.request_ids import PROXY


class Client(Proxy):
    """A client keeps the same books as the stand-in for the proxy, so that faults and checks need know only one."""

    def on_leg(self, leg: events.LegSubmitted) -> None:
        if (active := self.active_requests.get(leg.request)) is None:
            return
        if self._stages[leg.instance] == "encode":
            active.encoder = active.instance = leg.instance
            return
        if len(active.route) == 1:
            active.route, active.instance = (leg.instance,), leg.instance
            return
        is_decode = self._stages[leg.instance] == "decode"
        active.route = (active.route[0], leg.instance) if is_decode else (leg.instance, active.route[-1])
        if is_decode or active.route[-1] not in self._decode_first:
            active.instance, active.answered = leg.instance, False

    def on_answer(self, answer: events.LegAnswered) -> None:
        if (active := self.active_requests.get(answer.request)) and active.instance == answer.instance:
            active.answered = True

    def on_part(self, part: events.ClientAnswered) -> None:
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
        if (
            len(active.route) > 1 and not active.tokens
        ):  # Decode's server may hang up before its engine has the request.
            self._emit(events.HandoffCut(self._backend.now_ns, active.route[0]))
        super().abort(active)

    def _enter(self, active: ActiveRequest) -> None:
        request = active.request
        stages, has_pairs = (
            [self._stages[name] for name in active.route],
            {"prefill", "decode"} <= {*self._stages.values()},
        )
        is_proxied = stages == ["prefill", "decode"] or (bool(active.encoder) and stages == ["all"] and not has_pairs)
        active.route = active.route if is_proxied else active.route[-1:]
        active.instance = active.route[-1 if active.route[-1] in self._decode_first else 0]
        leg = Leg(request.number, request.prompt, request.max_tokens, None, request.images)
        leg = replace(leg, sampling=request.sampling, priority=request.priority)
        self._backend.submit(PROXY if is_proxied else active.instance, leg)
