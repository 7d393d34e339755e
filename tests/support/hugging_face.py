"""`make FOLDER` saves a tiny float32 Qwen3. `generate MODEL` continues the prompts on standard input, greedily."""

import json
import sys

import torch

# When threads race to make the first call of MKL's cosine, one may get a less exact kernel (pytorch/pytorch#188792).
torch.set_num_threads(1)

try:
    import torchvision  # noqa: F401
except RuntimeError:  # Its native half loads only with torch's CUDA build.
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

import transformers  # noqa: E402


def make(folder):
    torch.manual_seed(0)
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
    sizes = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 256, "vocab_size": 2048}
    # At the default range, a token hardly depends on those before it.
    config = transformers.Qwen3Config(**heads, **sizes, max_position_embeddings=2048, initializer_range=0.1)
    transformers.Qwen3ForCausalLM(config).save_pretrained(folder)


@torch.inference_mode()
def generate(name):
    model, outputs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), []
    for prompt, count in json.load(sys.stdin):
        outputs.append(output := [])
        tokens, cache = prompt, None
        for _ in range(count):
            step = model(torch.tensor([tokens]), past_key_values=cache, use_cache=True)
            best = step.logits[0, -1].log_softmax(-1).max(-1)
            tokens, cache = [int(best.indices)], step.past_key_values
            output.append((tokens[0], float(best.values)))
    return outputs


print(json.dumps({"make": make, "generate": generate}[sys.argv[1]](sys.argv[2])))
