"""The light runner charges time for the work that it skips.

The counts are about the real runner's, for a dense model.
"""

from typing import Any

from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.npu.device import npu

_PREPARE = {"host_ops": 50, "h2d_copies": 10, "device_ops": 20}
_SAMPLE = {"device_ops": 8, "d2h_copies": 1}
_LAUNCHES_PER_LAYER = {"NONE": 14, "PIECEWISE": 5, "FULL": 2}  # With graphs, one of them is a call on a graph.


def prepare() -> None:
    for kind, times in _PREPARE.items():
        npu.timeline.count(kind, "typical", times)


def launch_forward(config: Any, scheduled: Any, layers: int) -> None:
    compilation, tokens = config.compilation_config, scheduled.total_num_scheduled_tokens
    drafts = sum(map(len, scheduled.scheduled_spec_decode_tokens.values()))
    mode = "NONE"
    if not config.model_config.enforce_eager and tokens <= max(compilation.cudagraph_capture_sizes or [0]):
        graphs = compilation.cudagraph_mode
        mode = (
            graphs.decode_mode() if tokens == len(scheduled.num_scheduled_tokens) + drafts else graphs.mixed_mode()
        ).name
    graph_calls = 0 if mode == "NONE" else layers
    npu.timeline.count("device_ops", "typical", _LAUNCHES_PER_LAYER[mode] * layers - graph_calls)
    npu.timeline.count_graph_call("typical", graph_calls)


def sample() -> None:
    for kind, times in _SAMPLE.items():
        npu.timeline.count(kind, "typical", times)


def reach_peak_memory(config: Any) -> None:
    """Reach the peak memory of the profile run, which decides how much is left for KV.

    The peak is one layer's activations, or the logits.
    """
    shape, scheduler = run_spec().shape, config.scheduler_config
    width = (
        getattr(config.model_config.hf_text_config, "intermediate_size", 0)
        // config.parallel_config.tensor_parallel_size
    )
    activations = 2 * scheduler.max_num_batched_tokens * (3 * width + 5 * shape.hidden_size)
    logits = 4 * scheduler.max_num_seqs * config.model_config.get_vocab_size()
    npu.allocator.reach(max(activations, logits))
