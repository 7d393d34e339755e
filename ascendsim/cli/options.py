"""The options that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ascendsim.targets.catalog import DEFAULT_TARGET

EXIT_CODES = {"pass": 0, "fail": 1, "refused": 1, "unsupported": 3}


class RunnerName(StrEnum):
    real = "real"
    light = "light"


_TARGET = f"A vllm-ascend release, a checkout's path, or 'installed'. By default the scenario's, or {DEFAULT_TARGET}."
Target = Annotated[str | None, typer.Option(metavar="VERSION|PATH", help=_TARGET)]
Vllm = Annotated[
    str | None, typer.Option(metavar="VERSION|PATH", help="The vLLM for a checkout whose pairing cannot be told.")
]
Backend = Annotated[
    str, typer.Option(metavar="sim|cpu|npu", help="Simulate, or start real servers on the CPU or on NPUs.")
]
HostNetwork = Annotated[
    bool,
    typer.Option(
        "--host-network", help="Real servers get no network namespace, and Mooncake listens on every address."
    ),
]
Logs = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Keep real servers' logs there, not in the cache.")]
Timeout = Annotated[float | None, typer.Option(min=0.001, help="Give up after so many wall-clock seconds.")]
Runner = Annotated[RunnerName | None, typer.Option(help="The target's own model runner, or the fast mock.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same run.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key of the scenario.")
]
Jobs = Annotated[int | None, typer.Option(min=1, help="Runs at a time. By default, one for each core.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the runs over this Ray cluster.")]
Json = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report there too.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write it there as JUnit XML.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write it there as a page.")]
TraceFile = Annotated[Path | None, typer.Option("--trace", metavar="FILE", help="Write a Perfetto trace there.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the target's own logs.")]
