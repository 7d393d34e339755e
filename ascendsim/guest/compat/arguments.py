"""This module takes an instance's arguments through the target's own `vllm serve` parser and config checks."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from ascendsim.guest.compat import adapters, registries
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import probe

_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"


def refuse(message: str) -> NoReturn:
    """Raise the parser's error as an exception. argparse itself would print it and exit."""
    raise emulated(attribution.RefusalError(f"vllm serve: error: {message}"))


@functools.cache
def parser() -> Any:
    """Return the target's own argument parser of `vllm serve`."""
    module = adapters.serve_arguments()
    made = module.make_arg_parser(module.FlexibleArgumentParser(prog="vllm serve"))
    made.error = refuse
    return made


def words(args: Mapping[str, Any]) -> list[str]:
    """Turn a mapping of arguments into the words of a command line."""
    found = []
    for name, value in args.items():
        flag = name if name.startswith("-") else f"--{name}"
        known = parser()._option_string_actions
        if value is False and (f"--no-{name}" in known or flag not in known):  # The parser refuses an unknown one.
            found.append(f"--no-{name}")
        elif value is True:
            found.append(flag)
        elif value is not None and value is not False:
            items = value if isinstance(value, list) else [value]
            found.append(flag)
            for item in items:
                found.append(json.dumps(item) if isinstance(item, dict | list) else str(item))
    return found


@contextlib.contextmanager
def keeping_the_devices() -> Iterator[None]:
    """Undo what a trial does to the visible devices. The target narrows them to `--device-ids`, which works once."""
    before = os.environ.get(_DEVICES)
    yield
    os.environ.pop(_DEVICES, None)
    if before is not None:
        os.environ[_DEVICES] = before


def check_as_written(args: Mapping[str, Any]) -> None:
    """Let the parser and the registries judge all the arguments, also those that the run sets aside."""
    attribution.begin_configuring()
    with keeping_the_devices():
        registries.check_names(parser().parse_args([run_spec().model_folder, *words(args)]))
    attribution.end_configuring()


def parse(args: Mapping[str, Any]) -> Any:
    """Return the parsed arguments. The caller goes on to make the config, and then ends the configuring."""
    attribution.begin_configuring()
    folder = run_spec().model_folder
    forced = [] if os.path.exists(f"{folder}/tokenizer.json") else ["--skip-tokenizer-init"]
    for flag in forced:
        if flag not in parser()._option_string_actions:
            unsupported(attribution.missing_name(flag, "ascendsim/guest/compat/arguments.py"))
    parsed = parser().parse_args([folder, *words(args), *forced])
    parsed.model = parsed.model_tag
    adapters.serve_arguments().validate_parsed_serve_args(parsed)
    if "ray" in (parsed.distributed_executor_backend, probe(parsed, "data_parallel_backend")):
        unsupported("Ray. Use the backend mp, with --nnodes or --headless for several hosts")
    return parsed


def configure(args: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the parsed arguments and the VllmConfig."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    parsed = parse(args)
    options = {"usage_context": UsageContext.OPENAI_API_SERVER, "headless": parsed.headless}
    config = AsyncEngineArgs.from_cli_args(parsed).create_engine_config(**options)
    attribution.end_configuring()
    return parsed, config


def check_modelled(config: Any) -> None:
    """Report a gap if the config needs an executor or a kind of model that ascendsim does not simulate."""
    executor = config.parallel_config.distributed_executor_backend
    runner_type = config.model_config.runner_type
    if executor not in ("uni", "mp") and not (executor == "external_launcher" and run_spec().program):
        unsupported(f"the executor {executor}")
    if runner_type not in ("generate", "pooling"):
        unsupported(f"the runner {runner_type}")
