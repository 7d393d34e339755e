"""This module writes weights beside a config.json. Each tensor's seed is its name.

vLLM's own dummy weights are so small that every token is equally likely, whatever the KV cache holds. These keep each
layer's output near unit size, and spread the logits by about 2.
"""

import importlib
import json
import math
import sys
import zlib
from typing import Any


def _fill(name: str, weight: Any) -> None:
    import torch

    if weight.dim() < 2:
        weight.fill_(0 if name.endswith("bias") else 1)
        return
    inputs = weight.shape[-1] if "experts" in name else math.prod(weight.shape[1:])
    gain = 2 if "embed_tokens" in name or "lm_head" in name else 1
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    weight.copy_(torch.randn(weight.shape, generator=generator) * gain / math.sqrt(inputs))


def _main(folder: str) -> None:
    import torch

    try:
        importlib.import_module("torchvision")
    except ModuleNotFoundError:
        pass
    except RuntimeError:  # Its native half loads only with torch's CUDA build. Without it, the import needs these ops.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config).to(torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    for name, weight in model.state_dict().items():
        _fill(name, weight)
    model.save_pretrained(folder)


if __name__ == "__main__":
    _main(sys.argv[1])
    print(json.dumps({"result": None}))
