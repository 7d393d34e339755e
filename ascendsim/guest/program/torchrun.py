"""This module stands in for `torchrun`. It reads the arguments with torch's own parser, and starts the ranks."""

import importlib
import os
import sys
from typing import Any

import torch

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.program.subprocess import Popen

_POLL_S = 0.1


def _command(given: Any, rank: int) -> list[str]:
    python = [] if given.no_python else [sys.executable, *(["-m"] if given.module else [])]
    flag = [] if vars(given).get("use_env", True) else [f"--local-rank={rank}"]
    return [*python, given.training_script, *flag, *given.training_script_args]


def run(module: str, words: list[str]) -> None:
    given = pass_on(importlib.import_module(module).parse_args, words)
    nodes, *other = set(str(given.nnodes).split(":"))
    if other:
        unsupported("torchrun with a changing number of nodes")
    size = int(given.nproc_per_node) if str(given.nproc_per_node).isdecimal() else torch.npu.device_count()
    address, _, port = given.rdzv_endpoint.partition(":")
    shared = {
        "WORLD_SIZE": int(nodes) * size,
        "LOCAL_WORLD_SIZE": size,
        "GROUP_RANK": given.node_rank,
        "MASTER_ADDR": address or given.master_addr,
        "MASTER_PORT": port or given.master_port or 29500,
        "TORCHELASTIC_RUN_ID": given.rdzv_id,
    }
    ranks = []
    for rank in range(size):
        own = shared | {"RANK": given.node_rank * size + rank, "LOCAL_RANK": rank}
        ranks.append(Popen(_command(given, rank), env=os.environ | {name: str(each) for name, each in own.items()}))
    while None in (codes := [each.poll() for each in ranks]) and not any(codes):
        loop.sleep(_POLL_S)
    for each in ranks:
        each.terminate()
    if any(codes):
        raise SystemExit(f"torchrun: the ranks have ended with the codes {codes}")
