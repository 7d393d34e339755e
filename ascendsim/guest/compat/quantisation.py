"""A preset has no quant_model_description.json. This module answers for it, by each weight's name.

The target's own quantisation code then runs, as it would for a model that ModelSlim has quantised.
"""

import re
from typing import Any

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import assign, has, patch

_LATENT = re.compile(r"\.(q_a_proj|q_b_proj|kv_a_proj_with_mqa)$")
_LINEAR = re.compile(r"\.((q|k|v|o|qkv|gate|up|down|gate_up)_proj|w[123]|wq_a|wq_b|wkv|wo_b)$")
_NEVER = re.compile(r"visual|vision|indexer|compressor|linear_attn|hyper_connection")
_INSIDE_A_LINEAR = re.compile(r"_proj\w*\.")  # A target may probe for such a name. No checkpoint quantises it.


def scheme_of(prefix: str) -> str:
    """Return the quantisation scheme that ModelSlim usually gives to the layer with this name."""
    schemes = run_spec().quantisation
    assert schemes is not None
    if ".experts" in prefix:
        return schemes.experts
    if _INSIDE_A_LINEAR.search(prefix):
        return "FLOAT"
    if prefix.endswith(".wo_a"):  # Only the 950 has a quantised kernel for this batched product.
        return schemes.linear if "MXFP" in schemes.linear else "FLOAT"
    if _LATENT.search(prefix):  # The fused op before latent attention needs static scales.
        return "W8A8" if schemes.linear == "W8A8_DYNAMIC" else schemes.linear
    if _LINEAR.search(prefix) and not _NEVER.search(prefix):
        return schemes.linear
    return "FLOAT"


class _Description(dict[str, Any]):
    """This stands in for quant_model_description.json. It has a scheme for every key that ends in ".weight"."""

    def __missing__(self, key: str) -> str:
        if not key.endswith(".weight"):
            raise attribution.emulated(KeyError(key))
        return scheme_of(key.removesuffix(".weight"))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or key.endswith(".weight")

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def describe_on_demand(quant_config: Any) -> None:
    """Make the quantisation config answer for any weight, through a `_Description`.

    We patch the config's class, because a drafter makes a config of its own, and vLLM renames the keys of each.
    """
    kind = type(quant_config)
    if run_spec().quantisation is None or not has(quant_config, "quant_description"):
        return

    def get_quant_method(choose: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(config.quant_description, _Description):
            assign(config, "quant_description", _Description(config.quant_description))
        return choose(config, *args, **kwargs)

    def is_layer_skipped_ascend(is_skipped: Any, config: Any, prefix: str, *args: Any, **kwargs: Any) -> Any:
        config.quant_description[f"{prefix}.weight"] = scheme_of(prefix)  # This method goes through all the keys.
        return is_skipped(config, prefix, *args, **kwargs)

    patch(kind, "get_quant_method", get_quant_method)
    if has(kind, "is_layer_skipped_ascend"):
        patch(kind, "is_layer_skipped_ascend", is_layer_skipped_ascend)
