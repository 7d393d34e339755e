"""A checkout with several planted faults. The variable PLANT turns one on, so that all share one import."""

from outcomes import edit

ON = '(__import__("os").environ.get("PLANT") == "{}")'.format
_IN_A_WORKER = f"""
        import vllm.v1.core.kv_cache_utils as hashing
        from vllm.model_executor.layers.linear import QKVParallelLinear, RowParallelLinear

        if {ON("same slice")}:
            load_row = RowParallelLinear.weight_loader
            RowParallelLinear.weight_loader = lambda own, *args: (setattr(own, "tp_rank", 0), load_row(own, *args))
        if {ON("swapped shards")}:
            load_qkv, other = QKVParallelLinear.weight_loader, dict(q="q", k="v", v="k")
            QKVParallelLinear.weight_loader = lambda layer, *args: load_qkv(layer, *args[:2], other[args[2]])
        if {ON("skipped weight")}:
            from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM as model

            load = model.load_weights
            model.load_weights = lambda self, weights: load(self, (w for w in weights if "1.mlp.down" not in w[0]))
        if {ON("adapter not hashed")}:
            hashing._gen_lora_extra_hash_keys = lambda request: []
"""
_IN_THE_API_SERVER = f"""
        if {ON("old parser")}:
            from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser

            Hermes2ProToolParser.adjust_request = lambda self, request: request.no_such_field
"""
_AFTER_A_RELOAD = f"""
        if {ON("moved weight")}:
            weight = self.model_runner.get_model().model.layers[0].mlp.down_proj.weight
            weight.data = weight.data.clone()
"""


def planted(checkout):
    package, reload = checkout / "vllm_ascend", "        self.model_runner.reload_weights(*args, **kwargs)\n"
    start = "    def init_device(self):\n"
    edit(package / "worker/worker.py", start, start + _IN_A_WORKER)
    edit(package / "worker/worker.py", reload, reload + _AFTER_A_RELOAD)
    fake = "def unquantized_gemm_fake(\n"
    wider = (
        f"def wider(x, weight, bias=None):\n    return unquantized_gemm_fake(x, weight)[:, int({ON('wrong fake')}):]\n"
    )
    edit(package / "ops/linear.py", fake, wider + fake)
    edit(package / "ops/linear.py", "fake_impl=unquantized_gemm_fake", "fake_impl=wider")
    patching = "        adapt_patch(is_global_patch=True)\n"
    edit(package / "platform.py", patching, patching + _IN_THE_API_SERVER)
    mask = package / "ops/triton/apply_grammar_bitmask.py"
    edit(
        mask,
        "    return _apply_grammar",
        f"    if {ON('shifted mask')}:\n        logits_indices_ptr -= MASK_STRIDE\n    return _apply_grammar",
    )
    return checkout
