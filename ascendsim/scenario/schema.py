"""This module defines scenario format 1. The JSON Schema for editors is made from these classes."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, WithJsonSchema

from ascendsim.scenario.document import Source
from ascendsim.scenario.faults import Fault
from ascendsim.scenario.recipes import Recipe
from ascendsim.scenario.sections import Count, Environment, Flags, Name, Number, Positive, Seconds, Section, Share, Text

MAX_TOKENS = 4_000_000

CheckName = Literal[
    "start", "crash", "hang", "request-error", "leak", "wrong-kv", "no-reuse", "address", "budget", "behaviour",
    "unused-socket", "unread-key", "reserved-port", "collective", "kernel-input", "race", "growth", "kv-events",
    "mismatch", "slo", "response", "script", "transport", "program", "weights",
]  # fmt: skip
Stage = Literal["encode", "prefill", "decode", "all"]
RunnerName = Literal["real", "light"]


def _span(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("it should be a number, or [min, max]")
    return value if isinstance(value, list | tuple) else (value, value)


def _ordered(span: tuple[int, int]) -> tuple[int, int]:
    if span[0] > span[1]:
        raise ValueError("it should be [min, max], the smaller first")
    return span


_Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS), Number]
_TOKENS = {"type": "integer", "minimum": 1, "maximum": MAX_TOKENS}
TokenSpan = Annotated[
    tuple[_Tokens, _Tokens],
    BeforeValidator(_span),
    AfterValidator(_ordered),
    WithJsonSchema({"anyOf": [_TOKENS, {"type": "array", "items": _TOKENS, "minItems": 2, "maxItems": 2}]}),
]
ClassPath = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]


class Instance(Section):
    """An instance is one `vllm serve` command."""

    host: Name = Field(default="node0", description="Instances on one host share its ports, ipc paths and devices.")
    container: Name | None = Field(default=None, description="Instances in different containers share no ipc paths.")
    machine: Name | None = Field(
        default=None, description="Instances with one machine share its devices. By default, it is the host."
    )
    stage: Stage | None = Field(default=None, description="By default, taken from the connector's role.")
    replicas: Annotated[Positive, Field(le=64)] = Field(
        default=1, description="Each further copy has a host of its own."
    )
    configure_only: bool = Field(default=False, description="Its arguments are checked, and it is not started.")
    env: Environment = Field(default={}, description="PYTHONHASHSEED is 0 by default; null unsets a variable.")
    files: dict[Name, Text] = Field(default={}, description="The text of a pool's config, by its path on the server.")
    args: Flags = Field(
        default={}, description="Long flag names and values, as in `vllm serve --config`, or one string of flags."
    )


def _with_replicas(instances: dict[str, Instance]) -> dict[str, Instance]:
    """Make an instance of each replica. Their names end with 1, 2 and so on."""
    made: list[tuple[str, Instance]] = []
    for name, instance in instances.items():
        if instance.replicas > 1 and instance.env.get("VLLM_HOST_IP"):
            raise ValueError(f"the replicas of {name} cannot share one VLLM_HOST_IP. Leave it out")
        for number in range(1, instance.replicas + 1):
            own = f"{name}{number}" if instance.replicas > 1 else name
            changes = {"replicas": 1} | ({"host": f"{instance.host}-{own}"} if number > 1 else {})
            made.append((own, instance.model_copy(update=changes, deep=True) if instance.replicas > 1 else instance))
    if len(dict(made)) < len(made):
        raise ValueError("a replica would have the name of another instance. Rename one of them")
    return dict(made)


class Arrival(Section):
    """An arrival is one request."""

    at: Seconds = Field(default=0, description="Seconds after the cluster is ready.")
    input_tokens: _Tokens
    output_tokens: _Tokens
    shared_prefix_tokens: Count = 0
    prefix: Count = Field(default=0, description="Which of the shared prefixes.")
    via: Annotated[tuple[Name, ...], Field(max_length=2)] = Field(
        default=(), description="An instance, or a prefill and a decode instance. By default, the next in turn."
    )
    turns: Annotated[Positive, Field(le=64)] | None = Field(default=None, description="By default, the workload's.")
    images: Annotated[Count, Field(le=64)] | None = Field(default=None, description="By default, the workload's.")
    tools: bool = Field(default=False, description="A real frontend gets it as a chat that offers a tool.")


class Sampling(Section):
    """Each request gets these sampling parameters. The oracle still chooses the tokens."""

    temperature: Annotated[float, Field(ge=0, le=2), Number] = 0
    top_p: Annotated[float, Field(gt=0, le=1), Number] = 1
    top_k: Count = Field(default=0, description="0 turns it off.")
    min_p: Annotated[float, Field(ge=0, le=1), Number] = 0
    presence_penalty: Annotated[float, Field(ge=-2, le=2), Number] = 0
    frequency_penalty: Annotated[float, Field(ge=-2, le=2), Number] = 0
    repetition_penalty: Annotated[float, Field(gt=0), Number] = 1
    seed: Count | None = None
    logprobs: Annotated[Count, Field(le=20)] | None = None
    prompt_logprobs: Annotated[Count, Field(le=20)] | None = None
    n: Annotated[Positive, Field(le=64)] = Field(default=1, description="Each prompt arrives so many times at once.")
    stop_token_ids: tuple[Count, ...] = ()
    priority: tuple[Annotated[int, Number], ...] = Field(default=(), description="The requests take these in turn.")


class Workload(Section):
    """A workload describes the requests. Instances of one stage take requests in turn."""

    requests: Annotated[Positive, Field(le=10_000_000)] = 8
    input_tokens: TokenSpan = (512, 512)
    output_tokens: TokenSpan = (16, 16)
    shared_prefix_tokens: Count = Field(default=0, description="Counted inside input_tokens.")
    prompt: Literal["text", "token-ids", "chat"] = Field(default="text", description="How a real frontend gets it.")
    stream: bool = Field(default=True, description="Whether the client asks for a stream.")
    prefixes: Positive = Field(default=1, description="How many distinct shared prefixes.")
    images: Annotated[Count, Field(le=64)] = Field(default=0, description="Per request, after its text.")
    rate: Annotated[float, Field(ge=1e-3), Number] | None = Field(
        default=None, description="Poisson arrivals per second. By default, all at once."
    )
    concurrency: Positive | None = Field(default=None, description="At most this many requests in flight.")
    verify: Share | None = Field(
        default=None, description="The share of requests whose tokens the light runner computes and the oracle checks."
    )
    trace: str | None = Field(default=None, description="Mooncake JSONL, or Azure or BurstGPT CSV, to replay instead.")
    arrivals: tuple[Arrival, ...] = Field(default=(), description="Each request, instead of drawing them.")
    sampling: Sampling = Sampling()
    adapters: Annotated[tuple[Name | None, ...], Field(max_length=64)] = Field(
        default=(), description="The requests name these LoRA adapters in turn. null is the base model."
    )
    turns: Annotated[Positive, Field(le=64)] = Field(
        default=1, description="Each further turn sends the last prompt and its output again, and some new tokens."
    )
    fill_cache: bool = Field(
        default=False, description="Afterwards, conversations keep each KV cache full. A large one is shrunk for that."
    )

    @property
    def has_images(self) -> bool:
        return bool(self.images or any(each.images for each in self.arrivals))

    @property
    def count(self) -> int:
        """Return the number of requests of a workload that has no trace."""
        return len(self.arrivals) if self.arrivals and "requests" not in self.model_fields_set else self.requests


class Budget(Section):
    """A budget limits the work of each steady decode step."""

    h2d_copies: Count | None = None
    d2h_copies: Count | None = None
    syncs: Count | None = None
    device_ops: Count | None = None
    host_ops: Count | None = None
    numpy_ops: Count | None = None
    python_lines: Count | None = None
    connector_waits: Count | None = None


class SLO(Section):
    """This share of the requests has to stay within each limit."""

    ttft_ms: Annotated[float, Field(gt=0, allow_inf_nan=False), Number] | None = None
    tpot_ms: Annotated[float, Field(gt=0, allow_inf_nan=False), Number] | None = None
    percentile: Annotated[float, Field(gt=0, le=100), Number] = 90


class MooncakeMaster(Section):
    """These are flags of `mooncake_master`. The defaults are those of the Mooncake in the target's own image."""

    default_kv_lease_ttl: Count | None = Field(default=None, description="Milliseconds.")
    client_ttl: Count | None = Field(default=None, description="Seconds.")
    eviction_high_watermark_ratio: Share | None = None
    eviction_ratio: Share | None = None


class Mocks(Section):
    """Each key names a class of your own, as module:Class, for an interface of `ascendsim.interfaces`."""

    runner: ClassPath | None = None
    wrapper: ClassPath | None = None
    transport: ClassPath | None = None
    transfer: ClassPath | None = None
    store: ClassPath | None = None
    device: ClassPath | None = None
    clock: ClassPath | None = None


class Scenario(Section):
    """A scenario has a cluster of vLLM instances, a workload, and faults."""

    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    description: Text = ""
    folder: str | None = Field(default=None, description="Where paths and modules start from. By default, the file's.")
    target: Name | None = Field(default=None, description='A vllm-ascend release, a checkout\'s path, or "installed".')
    model: Name = Field(default="qwen3-tiny", description="A bundled preset, a folder with config.json, or a hub id.")
    stands_in_for: Name | None = Field(default=None, description="The real model, if `model` is only similar to it.")
    device: Name = Field(default="910b3", description="A bundled device profile, or a file that `calibrate` saved.")
    runner: RunnerName = Field(default="real", description="real: the target's own model runner. light: the fast mock.")
    scale: Literal["auto", "cut", "full"] = Field(
        default="auto", description="auto: a large cluster runs fewer ranks and layers. cut: any one runs fewer layers."
    )
    as_written: bool = Field(
        default=False, description="The instances get no cache size, transport or dtype that they do not name."
    )
    seed: Count = 0
    proxy: Literal["auto", "prefill-first", "decode-first"] = "auto"
    frontend: Literal["stand-in", "real"] = Field(
        default="stand-in", description="real: the target's own API server and proxy."
    )
    proxy_script: Name | None = Field(default=None, description="A proxy of your own. It implies `frontend: real`.")
    draft_acceptance: Share = Field(
        default=0.8, description="With speculative decoding, the chance that a draft token is right."
    )
    instances: Annotated[dict[Annotated[str, Field(min_length=1)], Instance], AfterValidator(_with_replicas)] = Field(
        min_length=1
    )
    workload: Workload = Workload()
    faults: list[Fault] = []
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default={}, description="Dotted key: values.")
    recipes: dict[str, Recipe] = Field(default={}, description="What your own connectors' roles are meant to do.")
    mooncake: Annotated[Text, Field(pattern=r"^\d{1,3}\.\d{1,3}\.\d{1,3}(\.post\d{1,3})?$")] | None = Field(
        default=None, description="The version of Mooncake that the simulator presents. By default, the image's."
    )
    mooncake_master: MooncakeMaster = MooncakeMaster()
    budget: Budget | None = None
    slo: SLO | None = None
    mocks: Mocks = Mocks()
    expect: dict[str, list[CheckName]] = Field(
        default={}, description='The checks known to fail, by release or "default". It changes no verdict.'
    )

    _source: Source = PrivateAttr(default_factory=Source)

    @property
    def has_real_frontend(self) -> bool:
        return self.frontend == "real" or self.proxy_script is not None


def source_of(scenario: Scenario) -> Source:
    return scenario._source
