# This uses every key of a recipe.
MyConnector:
  aliases: [Mine]
  medium: pool
  loads: [kv_both]
  saves: [kv_producer, kv_both]
  load_switches: [{key: load, roles: [kv_consumer]}]
  lossless: true
  children: connectors
  proxy: decode-first
  decode_first_if: push
  paths: {folder: /tmp}
  unsupported: a native library
  separate_hosts: true
  workload: {requests: 2}
  beside: MooncakeConnectorV1
  config: {kv_port: $port}
  extra: {new|old: $index}
  args: {enforce-eager: true}
  env: {LEVEL: "1"}
  encode: {args: {max-num-seqs: 1}}
  prefill: {config: {kv_rank: 0}}
  decode: {extra: {tp: $decode_tp}, env: {LEVEL: "2"}}
  switches:
    mode:
      plain: {}
      special: {roles: [kv_both], subject_only: true, requires: [special], extra: {special: true}}
