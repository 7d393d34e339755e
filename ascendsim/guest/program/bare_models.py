"""A program may load a model with transformers, to embed its prompts. Only that one layer works here."""

from typing import Any

import torch
import transformers

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.program import made_up


def build(kind: Any, name: str, lacking: str, options: dict[str, Any]) -> Any:
    """Return the model without weights. Its embedding gives each token a row of made-up values."""
    made_up.note("lacked", lacking)
    config = options.get("config") or transformers.AutoConfig.from_pretrained(name)
    with torch.device("meta"):
        model = kind._from_config(config)
    embedding = model.get_input_embeddings()
    width, dtype = embedding.weight.shape[-1], embedding.weight.dtype

    def embed(tokens: torch.Tensor) -> torch.Tensor:
        return torch.sin((tokens[..., None] + 1.0) * torch.arange(1, width + 1)).to(dtype)

    for module in model.modules():
        module.forward = embed if module is embedding else lambda *args, **kwargs: unsupported(lacking)
    return model.eval()
