"""Given torch_npu's schemas, prints where the reference kernels differ from them, and which bad calls they accept."""

import inspect
import json
import sys

import torch

from ascendsim_backend.cpu import device

device.install("A2")
schemas = {text.partition("(")[0]: text for text in json.load(sys.stdin)}
kernels = {name: kernel for name, kernel in device.KERNELS.torch_npu.items() if "workspace" not in name}


def mismatches(name):
    own = inspect.signature(kernels[name]).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in own.values())
    real = torch._C.parse_schema(schemas[name]).arguments
    if [each.name for each in real if not each.kwarg_only] != [
        each.name for each in own.values() if each.kind is each.POSITIONAL_OR_KEYWORD
    ]:
        yield f"{name}: the positional arguments"
    for each in real:
        if each.name not in own:
            yield from [] if open_ended else [f"{name}: {each.name} is missing"]
        elif own[each.name].default != (each.default_value if each.has_default_value() else inspect.Parameter.empty):
            yield f"{name}: the default of {each.name}"
    for key in own.keys() - {each.name for each in real}:
        if own[key].kind is inspect.Parameter.KEYWORD_ONLY:
            yield f"{name}: {key} is ours alone"


def npu(*shape, dtype=torch.float16):
    return torch.zeros(shape, dtype=dtype).to("npu")


def attend(**changes):
    options = {"input_layout": "TND", "num_heads": 4, "num_key_value_heads": 2, "block_size": 128}
    options |= {
        "actual_seq_lengths": [1, 2],
        "actual_seq_lengths_kv": [5, 9],
        "block_table": npu(2, 1, dtype=torch.int32),
    }
    options |= changes
    cache = npu(4, options["block_size"], 128 * options["num_key_value_heads"])
    kernels["npu_fused_infer_attention_score"](npu(2, 4, 128), cache, cache, **options)


def store(slot=0, **options):
    slots = torch.tensor([slot], dtype=torch.int32).to("npu")
    kernels["npu_scatter_pa_kv_cache"](*[npu(1, 2, 128)] * 2, *[npu(4, 128, 2, 128)] * 2, slots, **options)


attend()
store(cache_mode="Norm")
BAD_CALLS = {
    "an int64 block table": lambda: attend(block_table=npu(2, 1, dtype=torch.int64)),
    "lengths that are not cumulative": lambda: attend(actual_seq_lengths=[1, 1]),
    "a block size of 7": lambda: attend(block_size=7),
    "heads that do not divide": lambda: attend(num_key_value_heads=3),
    "causal attention without its mask": lambda: attend(sparse_mode=3),
    "a sequence past its blocks": lambda: attend(actual_seq_lengths_kv=[5, 200]),
    "the default cache mode": store,
    "a slot outside the cache": lambda: store(512, cache_mode="Norm"),
    "a gamma of the wrong size": lambda: kernels["npu_rms_norm"](npu(2, 8), npu(4)),
    "an odd width": lambda: kernels["npu_swiglu"](npu(2, 7)),
    "a tensor on the host": lambda: kernels["npu_swiglu"](torch.zeros(2, 8)),
}


def is_accepted(call):
    try:
        call()
    except RuntimeError as error:
        return not str(error).startswith("npu_")
    return True


result = {"checked": len(kernels), "mismatches": [text for name in kernels for text in mismatches(name)]}
print(json.dumps(result | {"accepted": [name for name, call in BAD_CALLS.items() if is_accepted(call)]}))
