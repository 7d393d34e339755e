"""The light runner calls a connector's worker side through the target's own code, which this module wraps."""

import ast
import functools
import importlib
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from ascendsim.guest.compat.adapters import accepting
from ascendsim.guest.instrument.upstream import has, probe

_ENCODER_OUTPUT = "make_empty_encoder_model_runner_output("


class _MixinHooks:
    """This calls a KV connector as model runner V1 does, through the static methods of vLLM's mixin."""

    def __init__(self, config: Any, connector: Any) -> None:
        from vllm.v1.worker.kv_connector_model_runner_mixin import KVConnectorModelRunnerMixin

        self._config, self._connector, self._mixin = config, connector, KVConnectorModelRunnerMixin

    def without_forward(self, scheduled: Any) -> Any:
        self._handle_preemptions(scheduled)
        return self._mixin.kv_connector_no_forward(scheduled, self._config)

    @contextmanager
    def around_forward(self, scheduled: Any) -> Iterator[Callable[[], Any]]:
        """Run the connector's hooks around a forward pass. Yield a function that gives their output afterwards."""
        self._handle_preemptions(scheduled)
        with self._mixin.maybe_get_kv_connector_output(scheduled) as output:
            yield lambda: output

    def at_output(self) -> Callable[[Any], None] | None:
        return None

    def _handle_preemptions(self, scheduled: Any) -> None:
        """Tell the connector of preemptions. Some releases pass the requests' ids, and others the metadata."""
        if handle := probe(self._connector, "handle_preemptions"):
            if "preempted_req_ids" not in handle.__code__.co_varnames[:2]:
                handle(scheduled.kv_connector_metadata)
            elif scheduled.preempted_req_ids:
                handle(scheduled.preempted_req_ids)


class _DriverHooks:
    """This calls a KV connector as model runner V2 does, through the runner's `kv_connector` object."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver

    def without_forward(self, scheduled: Any) -> Any:
        return self._driver.no_forward(scheduled)

    @contextmanager
    def around_forward(self, scheduled: Any) -> Iterator[Callable[[], Any]]:
        """Run the connector's hooks around a forward pass. Yield a function that gives their output afterwards."""
        driver = self._driver
        results: list[Any] = []
        driver.pre_forward(scheduled)
        yield lambda: results[0]
        probe(driver, "finish_forward", lambda: None)()
        candidates = {"finished_req_ids": scheduled.finished_req_ids, "scheduler_output": scheduled}
        results.append(driver.post_forward(**accepting(driver.post_forward, **candidates)))

    def at_output(self) -> Callable[[Any], None] | None:
        return probe(self._driver, "transfer_results_taker", lambda: None)()


def kv_hooks(runner: Any, config: Any) -> _MixinHooks | _DriverHooks | None:
    """Return the hooks that fit this model runner, or None if there is no KV connector."""
    from vllm.distributed import kv_transfer

    if not kv_transfer.has_kv_transfer_group():
        return None
    if has(probe(runner, "kv_connector"), "pre_forward"):
        return _DriverHooks(runner.kv_connector)
    return _MixinHooks(config, kv_transfer.get_kv_transfer_group())


def only_encodes(runner: Any) -> bool:
    """Return whether the target's runner would end a step after its encoder. Its own condition is evaluated."""
    probe(importlib.import_module("vllm.v1.outputs"), "make_empty_encoder_model_runner_output")
    condition, names = _encoder_condition(runner.__class__)
    return bool(eval(condition, names, {"self": runner}))


@functools.cache
def _encoder_condition(kind: type) -> tuple[CodeType, dict[str, Any]]:
    """Find the `if` under which the runner's `execute_model` returns right after the encoder.

    Return its compiled condition, and the globals that the condition needs.
    """
    for base in kind.__mro__:
        if "execute_model" not in vars(base):
            continue
        method = inspect.unwrap(vars(base)["execute_model"])
        source = textwrap.dedent(inspect.getsource(method))
        if _ENCODER_OUTPUT in source:
            return compile(_condition_in(source), "<condition>", "eval"), method.__globals__
    return compile("False", "<condition>", "eval"), {}


def _condition_in(source: str) -> str:
    """Return the condition of the outermost `if` whose body makes the encoder's output, or "True" if there is none."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.If) and any(_ENCODER_OUTPUT in ast.unparse(line) for line in node.body):
            return ast.unparse(node.test)
    return "True"


def encoding(runner: Any, scheduled: Any, cache: dict[str, Any], encode: Callable[[], Iterable[str]]) -> Any:
    """Run the encoder between the EC connector's hooks. `encode` gives the identifier of each image as it is done."""
    if has(runner, "ec_connector"):
        with runner.ec_connector.maybe_get_output(scheduled) as output:
            list(encode())
    elif has(runner, "maybe_get_ec_connector_output"):
        with runner.maybe_get_ec_connector_output(scheduled, encoder_cache=cache) as output:
            for identifier in encode():
                runner.maybe_save_ec_to_connector(cache, identifier)
    else:
        list(encode())
        return None
    return output


def without_encoding(runner: Any, scheduled: Any, output: Any) -> Any:
    """Add the EC connector's results to the output of a step without a forward pass, if the runner does that."""
    merge = probe(runner, "_merge_ec_connector_no_forward")
    return merge(scheduled, output) if merge else output


def encoder_output(scheduled: Any) -> Any:
    """Return the output of a step that has run only the encoder."""
    from vllm.v1.outputs import make_empty_encoder_model_runner_output

    return make_empty_encoder_model_runner_output(scheduled)
