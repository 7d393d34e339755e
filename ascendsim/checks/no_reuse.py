"""The check `no-reuse` holds when an instance loads the blocks that were handed over or stored for it.

Pool keys are opaque, so "stored" is inferred: an instance that is meant to save has computed the prefix, and has
since left the pool alone for a while. Once a pool has lost or refused anything, nothing more is expected of it.
"""

import math
from collections import Counter
from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.findings import Details, Finding
from ascendsim.protocol.fault_kinds import KINDS

# A prefix counts as stored once its instance has made no pool call for _QUIET_NS. A save is queued in the step that
# computes the prefix, or in the next. So if the instance has run _STEPS more steps, a shorter time is enough.
_QUIET_NS = 20_000_000
_QUIET_AFTER_STEPS_NS = 2_000_000
_STEPS = 4
_REAL_SLACK = 100  # These times are so much longer if an operating system may keep the saving thread waiting.
_STORES = {"pool", "offload"}


class KVNotLoaded(Details, check="no-reuse", code="kv-not-loaded", cause=("medium", "source")):
    """An instance computed tokens again, although their KV had been handed over or stored for it."""

    request: int
    reused_tokens: int
    expected_tokens: int
    medium: str  # This is "handoff" or "pool".
    source: str

    def describe(self) -> str:
        how = "stored" if self.medium == "pool" else "handed over"
        reused = f"{self.reused_tokens} of the {self.expected_tokens} tokens"
        return f"{name_of(self.request)} reused {reused} that {self.source} had {how}"


class ImageEncodedAgain(Details, check="no-reuse", code="image-encoded-again", cause=("encoder",)):
    """An instance encoded an image itself, although an encoder instance had already done so."""

    request: int
    encoder: str

    def describe(self) -> str:
        return f"an image of {name_of(self.request)} was encoded again, although {self.encoder} had encoded it"


class PoolWriteFailed(Details, check="no-reuse", code="pool-write-failed"):
    """A write to the pool failed, and neither a fault nor a full pool explains it."""

    def describe(self) -> str:
        return "a write to the pool failed, although no fault was injected and the pool was not full of other KV"


class NoReuseCheck:
    """This check works out how many tokens each leg should reuse, and compares that with what it did reuse."""

    def __init__(self) -> None:
        self._roles: dict[str, events.InstanceLaunched] = {}
        self._block_sizes: dict[str, int] = {}
        self._rules: dict[str, events.ReuseDescribed] = {}
        self._engines: Counter[str] = Counter()
        self._pools: dict[str, str] = {}
        self._saved_lengths: dict[tuple[str, str], int] = {}  # (instance, prefix) -> the first prompt's length
        self._requests: dict[int, events.RequestArrived] = {}  # in flight, and touched by no fault
        self._encoded_by: dict[tuple[int, str], str] = {}  # (request, instance) -> its encoder
        self._expected: dict[tuple[int, str], tuple[int, str, str]] = {}  # tokens, medium, from whom
        self._decoding: set[tuple[int, str]] = set()
        self._steps: Counter[str] = Counter()
        self._computed: dict[tuple[str, str], tuple[int, int]] = {}  # (instance, prefix) -> when, and at which step
        self._stored: dict[tuple[str | None, str], str] = {}  # (pool, prefix) -> by whom
        self._pool_calls: Counter[str] = Counter()
        self._quiet_since_ns: dict[str, int] = {}
        self._pools_spoiled = False  # A pool may lack something that was saved to it.
        self._disturbed = False  # A fault or a dead instance can explain a failed write.
        self._slack = 1
        self.judged: set[str] = set()  # These instances were given something to load.
        self._misses = FirstOfEach()

    def on(self, event: events.Event) -> None:
        match event:
            case events.InstanceLaunched(instance=instance):
                self._roles[instance] = event
                self._engines[instance] = 0
                if "offload" in event.loads:  # a pool of its own
                    self._pools[instance] = f"offload of {instance}"
            case events.RealRunBegan():
                self._slack = _REAL_SLACK
            case events.InstanceReady(instance=instance):
                self._block_sizes[instance] = event.block_size
            case events.ReuseDescribed(instance=instance):
                self._rules[instance] = event
                self._engines[instance] += 1
            case events.StepRan(instance=instance):
                self._steps[instance] += 1
            case events.PoolJoined(instance=instance):
                self._pools[instance] = event.pool
            case events.RequestArrived(request=request):
                self._requests[request] = event
            case events.RequestTouched(request=request) | events.RequestEnded(request=request):
                self._forget(request)
            case events.MoveStarted(instance=instance, kind=kind) if kind != "transfer":
                self._confirm_stored(event.time_ns)
                self._pool_calls[instance] += 1
            case events.MoveEnded(kind=kind) if kind != "transfer":
                self._on_pool_call_ended(event)
            case events.FaultInjected(kind="thread-switches"):
                self._slack = _REAL_SLACK
            case events.FaultInjected(kind=kind) if KINDS[kind].may_lose_a_save:
                self._pools_spoiled |= kind != "abort" or bool(self._computed)
                self._disturbed |= KINDS[kind].excuses_errors
            case events.PoolEvicted() | events.InstanceDown() | events.InstanceStopped():
                self._pools_spoiled = True
                self._disturbed |= not isinstance(event, events.PoolEvicted)
            case events.LegSubmitted(request=request) if request in self._requests:
                self._confirm_stored(event.time_ns)
                self._expect(self._requests[request], event)
            case events.LegAnswered(request=request) if request in self._requests and event.tokens:
                self._on_tokens(self._requests[request], event)
            case events.LegScheduled(request=request, instance=instance) if (request, instance) in self._expected:
                tokens, medium, source = self._expected.pop((request, instance))
                self._judge(event, tokens, medium, source)
            case events.ImageEncoded(request=request, instance=instance) if (request, instance) in self._encoded_by:
                encoder = self._encoded_by.pop((request, instance))
                self._misses.add(Finding.at(event.time_ns, instance, ImageEncodedAgain(request, encoder)))

    @property
    def loaders(self) -> list[str]:
        """Return the instances whose role is meant to load KV or embeddings."""
        return [name for name, role in self._roles.items() if role.loads]

    def findings(self) -> Iterable[Finding]:
        return self._misses

    def _forget(self, request: int) -> None:
        """Expect nothing more of a request, because it has ended or a fault has touched it."""
        self._requests.pop(request, None)
        for instance in self._roles:
            self._expected.pop((request, instance), None)
            self._encoded_by.pop((request, instance), None)
            self._decoding.discard((request, instance))

    def _on_pool_call_ended(self, call: events.MoveEnded) -> None:
        self._pool_calls[call.instance] -= 1
        self._quiet_since_ns[call.instance] = call.time_ns
        if call.kind == "pool-write" and not call.ok:
            self._pools_spoiled = True
            if not (call.is_full or self._disturbed):
                self._misses.add(Finding.at(call.time_ns, call.instance, PoolWriteFailed()))

    def _on_tokens(self, request: events.RequestArrived, answer: events.LegAnswered) -> None:
        """Record that the instance has computed the request's prefixes, if it is meant to save them."""
        instance = answer.instance
        saves = self._roles[instance].saves
        if events.IN_DECODE in saves and (answer.request, instance) not in self._decoding:
            self._decoding.add((answer.request, instance))  # It saves only in its first decode step, which comes next.
            return
        if not _STORES.intersection(saves):
            return
        prefixes = []
        if request.prefix_tokens:
            prefixes.append(request.prefix)
        if request.continued_as:
            prefixes.append(request.continued_as)
        for prefix in prefixes:
            self._computed.setdefault((instance, prefix), (answer.time_ns, self._steps[instance]))
            self._saved_lengths.setdefault((instance, prefix), request.input_tokens)

    def _confirm_stored(self, now_ns: int) -> None:
        """Count a computed prefix as stored, once its instance has made no pool call for long enough."""
        for (instance, prefix), (computed_ns, step) in list(self._computed.items()):
            quiet_ns = now_ns - max(computed_ns, self._quiet_since_ns.get(instance, 0))
            needed_ns = _QUIET_AFTER_STEPS_NS if self._steps[instance] - step >= _STEPS else _QUIET_NS
            if not self._pool_calls[instance] and quiet_ns >= needed_ns * self._slack:
                del self._computed[instance, prefix]
                self._stored.setdefault((self._pools.get(instance), prefix), instance)

    def _expect(self, request: events.RequestArrived, leg: events.LegSubmitted) -> None:
        """Record what the leg should load: the embeddings of its images, and KV from a hand-off or a pool."""
        loads = self._roles[leg.instance].loads
        if leg.encoder and "encoder" in loads and "encoder" in self._roles[leg.encoder].saves:
            self._encoded_by[leg.request, leg.instance] = leg.encoder
            self.judged.add(leg.instance)
        saver = self._stored.get((self._pool_to_read(leg.instance), request.prefix))
        if "offload" in loads and self._engines[leg.instance] > 1:  # Each data-parallel rank offloads for itself.
            saver = None
        if leg.prefill and "handoff" in loads and "handoff" in self._roles[leg.prefill].saves:
            source, medium = leg.prefill, "handoff"
        elif saver and _STORES.intersection(loads):
            source, medium = saver, "pool"
        else:
            return
        tokens = self._reusable_tokens(request, leg.instance, source, medium)
        if tokens is not None:
            self._expected[leg.request, leg.instance] = tokens, medium, source

    def _pool_to_read(self, instance: str) -> str | None:
        """Return the instance's pool. If one that only loads has stepped without a pool, it is the only pool."""
        pools = {pool for name, pool in self._pools.items() if "pool" in self._roles[name].saves}
        is_late = self._steps[instance] and "pool" not in self._roles[instance].saves
        return self._pools.get(instance, pools.pop() if is_late and len(pools) == 1 else None)

    def _reusable_tokens(self, request: events.RequestArrived, loader: str, source: str, medium: str) -> int | None:
        """Return how many tokens `loader` should get from `source`, in whole blocks, or None if we cannot know."""
        block = math.lcm(self._block_sizes[loader], self._block_sizes[source])
        rules = [self._rules[name] for name in (loader, source) if name in self._rules]
        drafts = max((each.drafts for each in rules), default=0)
        offered = request.input_tokens if medium == "handoff" else request.prefix_tokens
        # The last token is always computed again, for its logits. A drafter's KV also depends on later tokens.
        tokens = min(offered, request.input_tokens - 1 - drafts)
        if medium == "pool" and rules:
            block = math.lcm(block, *(each.alignment for each in rules))
            hash_block = rules[0].hash_block_size
            ends_alike = tokens // hash_block == self._saved_lengths[source, request.prefix] // hash_block
            keeps_only_the_end = not all(each.keeps_every_block for each in rules)
            if keeps_only_the_end and (drafts or not ends_alike):
                return None
            if drafts:
                tokens -= block
        return max(tokens, 0) // block * block

    def _judge(self, leg: events.LegScheduled, expected: int, medium: str, source: str) -> None:
        """Report the leg if the scheduler has reused fewer tokens than expected."""
        if not expected or (medium == "pool" and self._pools_spoiled):
            return
        self.judged.add(leg.instance)
        if leg.reused_tokens < expected:
            details = KVNotLoaded(leg.request, leg.reused_tokens, expected, medium, source)
            self._misses.add(Finding.at(leg.time_ns, leg.instance, details))
