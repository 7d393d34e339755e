"""Runs a ledger without vLLM. Each line of input is a list of steps, and each line of output says what they read."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import torch

from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.model.caches import TokenCache
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.model.rows import Blocks, History, Row
from ascendsim.guest.npu import memory
from ascendsim.guest.shims.distributed.groups import Group
from ascendsim.guest.torch_backend import libraries
from ascendsim.protocol.oracle import ModelShape

SHAPE, BLOCK_SIZE, BLOCKS = ModelShape(*json.loads(sys.argv[1])), int(sys.argv[2]), 8
this_process().spec = SimpleNamespace(instance="one", name="worker", run=SimpleNamespace(granule_bytes=32, shape=SHAPE))
adapters.rank_group = lambda name: SimpleNamespace(rank=0)
libraries.install("A2", libraries.Kernels({}, {}, {}))


def new_ledger():
    tensor = torch.empty(BLOCKS, BLOCK_SIZE, SHAPE.kv_heads, SHAPE.head_size, dtype=torch.bfloat16, device="npu")
    memory.mark_as_cache(tensor)
    heads = range(SHAPE.kv_heads)
    cache = TokenCache(layer="0", index=0, label="0", group=0, tensor=tensor, heads=heads, block_size=BLOCK_SIZE)
    ledger = Ledger(Group("ranks", 0, 1), Group("stages", 0, 1))
    ledger.layers = [Layer(SimpleNamespace(name="0"), [cache], is_draft=False)]
    return ledger


def step(ledger, number, tokens, done, table):
    """Returns the next token, and what the ledger has found in place of the right KV."""
    name = f"request-{number}"
    history = ledger.histories[name] = History(tokens)
    ledger.begin([Row(name, history, 0, done, len(tokens), [Blocks(np.array(table))])])
    ledger.visit(ledger.layers[0])
    [token] = ledger.sample(ledger.outputs(len(tokens) - done)[-1:])
    events = loop.run_turn(0, 0, []).observations
    return token, [event.misread.found for event in events if hasattr(event, "misread")]


for line in sys.stdin:
    ledger = new_ledger()
    print(json.dumps([step(ledger, number, *each) for number, each in enumerate(json.loads(line))]), flush=True)
