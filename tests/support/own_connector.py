"""A pool in a folder, as a user would write it. `Faulty` takes kv_both for a role that loads nothing."""

import hashlib
import os
import threading
from dataclasses import dataclass, field

import torch
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata


@dataclass
class Moves(KVConnectorMetadata):
    loads: list = field(default_factory=list)  # of (file, block)
    saves: list = field(default_factory=list)


class Mended(KVConnectorBase_V1):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.config, self.block_size = vllm_config.kv_transfer_config, vllm_config.cache_config.block_size
        self.moves = Moves()

    def worker_loads(self):
        return True

    def files(self, tokens):
        ends = range(self.block_size, len(tokens), self.block_size)
        return [hashlib.sha256(repr(list(tokens[:end])).encode()).hexdigest() for end in ends]

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        stored = sum(map(os.path.exists, self.files(request.prompt_token_ids)))
        return max(0, stored * self.block_size - num_computed_tokens), False

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        pairs = list(zip(self.files(request.prompt_token_ids), blocks.get_block_ids()[0], strict=False))
        if num_external_tokens:
            self.moves.loads += [pair for pair in pairs if os.path.exists(pair[0])]
        if self.config.is_kv_producer:
            self.moves.saves += [pair for pair in pairs if not os.path.exists(pair[0])]

    def build_connector_meta(self, scheduler_output):
        moves, self.moves = self.moves, Moves()
        return moves

    def register_kv_caches(self, kv_caches):
        self.tensors = [tensor for layer in kv_caches.values() for tensor in layer]

    def start_load_kv(self, forward_context, **options):
        for file, block in self._get_connector_metadata().loads if self.worker_loads() else ():
            for tensor, saved in zip(self.tensors, torch.load(file), strict=True):
                tensor[block].copy_(saved)

    def wait_for_save(self):
        for file, block in self._get_connector_metadata().saves:
            torch.save([tensor[block].cpu() for tensor in self.tensors], file)

    def wait_for_layer_load(self, layer_name):
        pass

    def save_kv_layer(self, layer_name, kv_layer, attn_metadata, **options):
        pass


class Faulty(Mended):
    def worker_loads(self):
        return self.config.kv_role != "kv_both"


class Crashing(Mended):
    def worker_loads(self):
        return self.no_such_thing


class Serving(Mended):
    """Its worker has an HTTP server, and its scheduler asks that server about each request."""

    def register_kv_caches(self, kv_caches):
        import uvicorn

        async def app(scope, receive, send):
            if scope["type"] == "lifespan":
                await send({"type": "lifespan.startup.complete"})
            else:
                await send({"type": "http.response.start", "status": 200, "headers": []})
                await send({"type": "http.response.body", "body": scope["path"].encode()})

        super().register_kv_caches(kv_caches)
        server = uvicorn.Server(uvicorn.Config(app, host="0.0.0.0", port=9100))
        threading.Thread(target=server.run, daemon=True).start()

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        import httpx

        with httpx.Client() as client:
            assert client.get("http://127.0.0.1:9100/ready").text == "/ready"
        return 0, False
