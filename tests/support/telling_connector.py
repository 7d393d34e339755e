"""The target's own connector, which also logs where each block of each layer lies. The ledger has no part in that."""

import json

import torch
from vllm_ascend.distributed.kv_transfer.kv_p2p.mooncake.connector import MooncakePullConnector


class TellingConnectorV2(MooncakePullConnector):
    def register_kv_caches(self, kv_caches):
        blocks = self._kv_cache_config.num_blocks
        for layer, cache in kv_caches.items():
            tensors = [cache] if isinstance(cache, torch.Tensor) else cache
            print("LAYOUT", json.dumps([layer, [layout(tensor, blocks) for tensor in tensors]]))
        return super().register_kv_caches(kv_caches)


def layout(tensor, blocks):
    """Gives the addresses at which the blocks start and end, the distance between blocks, and the extent of one."""
    if not tensor.numel():
        return None
    parts, size = max(1, len(tensor) // blocks), tensor.element_size()
    last = sum((count - 1) * stride for count, stride in zip(tensor[:parts].shape, tensor.stride(), strict=True))
    start, step = tensor.data_ptr(), parts * tensor.stride(0) * size
    return start, start + blocks * step, step, (last + 1) * size
