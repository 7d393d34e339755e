# What each connector's roles are meant to do, and how `ascendsim matrix` makes them do it.
# docs/recipes.md explains the keys. The configurations follow upstream's documentation.

MooncakeConnectorV1: &pull
  medium: handoff
  addresses: &kv-port {kv_port: {default: 14579}}
  config: {kv_port: $port}
  extra: &sizes
    prefill: {dp_size: 1, tp_size: $prefill_tp}
    decode: {dp_size: 1, tp_size: $decode_tp}
  caches: [latent, sparse, recurrent]
  switches:
    tp: &tp
      1to1: {}
      2to1: {prefill: {args: {tensor-parallel-size: 2}}, roles: [kv_consumer]}

MooncakeHybridConnector:
  <<: *pull
  caches: [compressed]
  switches: {}

MooncakeD2RHConnectorV1:
  <<: *pull
  addresses: {<<: *kv-port, d2rh_zmq_port: {default: 38100}, d2rh_scheduler_ready_port: {default: 38200}}
  separate_hosts: true
  caches: []
  switches: {}

MooncakeLayerwiseConnector:
  <<: *pull
  caches: [latent]
  proxy: decode-first
  prefill: &eager {args: {enforce-eager: true}}

MooncakeConnectorV2:
  aliases: [MooncakePullConnector, MooncakeSFACompatibleConnector]
  medium: handoff
  addresses: *kv-port
  config: {kv_port: $port}
  decode_first_if: use_layerwise
  caches: [latent, sparse, compressed, recurrent]
  switches:
    mode:
      pull: {}
      push: {extra: {use_layerwise: true}, prefill: *eager}
    tp: *tp

MooncakePushConnector:
  medium: handoff
  proxy: decode-first
  addresses: *kv-port
  config: {kv_port: $port}
  prefill: *eager

LayerwisePoolConnector:
  separate_hosts: true
  extra: {backend: memcache, use_layerwise: true, cache_prefix: ascendsim}
  env: {VLLM_KV_CACHE_LAYOUT: HND}
  args: {enforce-eager: true}

AscendStoreConnector:
  aliases: [MooncakeConnectorStoreV1]
  medium: pool
  addresses: {lookup_rpc_port: {scheme: ipc}}
  load_switches: [{key: enable_lookup}, {key: consumer_is_to_load, roles: [kv_consumer]}]
  save_switches:
    - {key: consumer_is_to_put, roles: [kv_consumer]}
    # Before it replaced the first key, this one only added the decoded blocks for a role that saves anyway.
    - {key: save_decode_cache, roles: [kv_consumer], requires: is_kv_save_role, in_decode: true}
  separate_hosts: true
  caches: [latent, sparse, compressed, recurrent, window]
  switches:
    backend:
      mooncake: {extra: {backend: mooncake}}
      memcache: {extra: {backend: memcache}, requires: [memcache]}
    mode:
      sync: {extra: {lookup_rpc_port: $index}}
      async: {extra: {lookup_rpc_port: $index, load_async: true}}
      layerwise: {extra: {use_layerwise: true}, args: {enforce-eager: true}}
    load:
      default: {}
      "on": {extra: {enable_lookup|consumer_is_to_load: true}, roles: [kv_consumer], subject_only: true}

MultiConnector:
  medium: handoff
  children: connectors
  switches:
    transfer:
      v1:
        requires: [MooncakeConnectorV1, AscendStoreConnector]
        extra:
          connectors:
            - {kv_connector: MooncakeConnectorV1, kv_role: $role, kv_port: $port, kv_connector_extra_config: *sizes}
            - &pool
              kv_connector: AscendStoreConnector
              kv_role: $role
              kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: $index}
      v2:
        requires: [MooncakeConnectorV2]
        extra:
          connectors: [{kv_connector: MooncakeConnectorV2, kv_role: $role, kv_port: $port}, *pool]

OffloadingConnector:
  aliases: [AscendOffloadingConnector]
  medium: offload
  switches:
    spec:
      npu:
        requires: [vllm_ascend.kv_offload.npu]
        extra:
          {num_cpu_blocks: 64, block_size: 128, spec_name: NPUOffloadingSpec, spec_module_path: vllm_ascend.kv_offload.npu}
      native:
        requires: [&native vllm_ascend.distributed.kv_transfer.kv_pool.kv_offload.native.npu]
        extra: {cpu_bytes_to_use: 134217728, spec_name: NPUOffloadingSpec, spec_module_path: *native}
      cpu: {extra: {cpu_bytes_to_use: 134217728, spec_name: CPUOffloadingSpec}}

SimpleCPUOffloadConnector:
  medium: offload
  extra: {cpu_bytes_to_use: 134217728}

RecomputeCPUOffloadConnector: &on-preemption
  # It keeps the KV of a request that decode preempts, so it runs beside a transfer, on a decode that is short of blocks.
  medium: handoff
  loads: []
  saves: []
  beside: MooncakeConnectorV1
  extra: {cpu_bytes_to_use_per_rank: 134217728}
  decode:
    args: {num-gpu-blocks-override: 10, max-model-len: 1024, additional-config: {recompute_scheduler_enable: true}}
  switches:
    scheduling: {async: {}, sync: {decode: {args: {async-scheduling: false}}}}
  workload: {requests: 3, input_tokens: [370, 380], output_tokens: 24, shared_prefix_tokens: 0, concurrency: 3}

PreemptOffloadConnector: *on-preemption

ExampleConnector:
  aliases: [SharedStorageConnector]
  medium: pool
  loads: []  # it hits only on a whole prompt
  paths: {shared_storage_path: /tmp}

ECExampleConnector:
  aliases: [ECSharedStorageConnector]
  medium: encoder
  encode: &encoder {args: {enforce-eager: true, enable-prefix-caching: false}}
  paths: {shared_storage_path: /tmp}
  switches:
    layout:
      e-pd: {}
      e-p-d: {beside: MooncakeConnectorV1, roles: [ec_consumer]}

ECMooncakeConnector:
  medium: encoder
  is_pushed: true
  addresses: {ec_port: {default: 14579}}
  config: {ec_port: $port, ec_buffer_device: npu, ec_buffer_size: 16777216}
  extra: {mooncake_protocol: ascend}
  encode: *encoder
  switches:
    layout:
      e-pd: {}
      e-p-d: {beside: MooncakeConnectorV1, roles: [ec_consumer], prefill: {config: {ec_port: 37000}}}

ECCPUConnector: &ec-offload
  encode: *encoder
  extra: {ec_cpu_bytes: 67108864}

ECTieringConnector: *ec-offload

MooncakeStoreConnector:
  medium: pool
  separate_hosts: true

SfaRemoteD2HConnector: {unsupported: the native library memfabric_hybrid}
DecodeBenchConnector:
  unsupported: a connector that fills the KV cache with made-up values on purpose
UCMConnector: {aliases: [UCMConnectorV1], unsupported: the native library ucm}
LMCacheAscendConnector: {unsupported: the native library lmcache_ascend}
LMCacheConnectorV1: {aliases: [LMCacheMPConnector], unsupported: the native library lmcache}
NixlConnector: {aliases: [NixlPullConnector, NixlPushConnector], unsupported: the native library nixl}
