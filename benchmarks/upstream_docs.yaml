# This file has what the pages of vllm-ascend 0.35.0rc1 leave to their reader. upstream_docs.py reads it.
# A key is a page, and the first line of a deployment's first server. An entry may have these:
#
#   model   stands for the page's placeholder.
#   device  is the one that the page names in its prose.
#   start   is what the reader types, in bash. Each block of the page is a file that is named after its first line,
#           as in 977.sh, and `blocks` lists those of the deployment's servers. The reader edits a block's variables,
#           so a block no longer sets one that `start` passes to it.
#   edit    replaces text in those blocks, where the page asks for that.

functions:
  ranks: |
    # ranks TEMPLATE DP TP HOSTS [OPTIONS] starts a data-parallel group with upstream's launcher.
    ranks() {
      net=$((net + 1))
      for ((host = 0; host < $4; host++)); do
        local_ip=10.$net.0.$((host + 1)) LOCAL_IP=10.$net.0.$((host + 1)) \
          python launch_online_dp.py --template $1 --dp-size $2 --tp-size $3 --dp-size-local $(($2 / $4)) \
          --dp-rank-start $((host * $2 / $4)) --dp-address 10.$net.0.1 --dp-rpc-port 12321 --vllm-start-port 8000 "${@:5}" &
      done
    }
  named_ranks: |
    # named_ranks TEMPLATE DP TP HOSTS does the same as MiniMax's launcher, which passes variables.
    named_ranks() {
      net=$((net + 1))
      for ((each = 0; each < $2; each++)); do
        here=$((each % ($2 / $4)))
        LOCAL_IP=10.$net.0.$((each * $4 / $2 + 1)) DP_ADDRESS=10.$net.0.1 DP_RANK=$each SERVICE_PORT=$((31050 + here)) \
          VISIBLE_DEVICES=$(seq -s, $((here * $3)) $((here * $3 + $3 - 1))) bash $1 &
      done
    }

deployments:
  DeepSeek-V4-Flash.md:977:
    device: 910b3
    start: |
      for n in 0 1; do
        local_ip=10.1.0.$((n + 1)) head_ip=10.1.0.1 p_rank=$n bash ${blocks[0]} &
        local_ip=10.2.0.$((n + 1)) head_ip=10.2.0.1 rank_offset=$((8 * n)) bash ${blocks[-1]} &
      done
  DeepSeek-V4-Flash.md:2011:
    device: 910b3
    start: |
      for n in 0 1; do
        local_ip=10.1.0.$((n + 1)) head_ip=10.1.0.1 p_rank=$n bash 2011.sh &
        local_ip=10.2.0.$((n + 1)) head_ip=10.2.0.1 rank_offset=$((8 * n)) bash 2236.sh &
      done
  DeepSeek-V4-Pro.md:665: &pro-950
    device: 950dt
    edit: &second-node {--node-rank 0: --node-rank $n $headless}
    start: |
      n=0 headless= local_ip=10.9.0.1 node0_ip=10.9.0.1 bash ${blocks[0]} 8000 &
      n=1 headless=--headless local_ip=10.9.0.2 node0_ip=10.9.0.1 bash ${blocks[0]} 8000 &
      ranks ${blocks[1]} 32 1 4
  DeepSeek-V4-Pro.md:899: &pro-a3
    device: a3
    edit: *second-node
    start: |
      n=0 headless= local_ip=10.9.0.1 node0_ip=10.9.0.1 bash ${blocks[0]} 8000 &
      n=1 headless=--headless local_ip=10.9.0.2 node0_ip=10.9.0.1 bash ${blocks[0]} 8000 &
      ranks ${blocks[1]} 16 2 2
  DeepSeek-V4-Pro.md:1526: *pro-950
  DeepSeek-V4-Pro.md:1936: *pro-a3
  DeepSeek-V4.1-Flash.md:683: &decode-first
    device: 950dt
    start: ranks ${blocks[0]} 8 1 1; ranks ${blocks[1]} 8 1 1
  DeepSeek-V4.1-Flash.md:2523: *decode-first
  DeepSeek-V4.1-Flash.md:2925: *decode-first
  DeepSeek-V4.1-Flash.md:3368:
    device: a3
    start: ranks 3368.sh 4 1 1 --pcp-size 4; ranks 3495.sh 16 1 1
  DeepSeek-V4.1-Flash.md:3774:
    device: 910b3
    start: ranks 3774.sh 2 1 1 --pcp-size 4; ranks 3876.sh 8 1 1
  GLM5.2.md:955:
    device: 950dt
    start: |
      export MODEL_PATH=GLM-5.2 NIC_NAME=eth0
      for n in 0 1; do
        local_ip=10.9.0.$((n + 1)) LOCAL_IP=10.9.0.$((n + 1)) PP_MASTER_IP=10.9.0.1 bash ${blocks[n]} &
      done
      ranks ${blocks[2]} 16 1 2
  GLM5.2.md:2074:
    device: 910b3
    start: |
      for n in 0 1 2 3; do LOCAL_IP=10.9.0.$((n + 1)) P_MASTER_IP=10.9.0.1 bash 2074.sh $n 8077 & done
      ranks 2174.sh 16 2 4
  GLM5.2.md:3720:
    device: 910b3
    start: |
      export MODEL_PATH=GLM-5.2 NIC_NAME=eth0 MEMCACHE_ROOT=/opt PYTHON_LIB_DIR=/opt MMC_LOCAL_CONFIG_PATH=/opt/mmc-local.conf
      for n in 0 1 2 3; do LOCAL_IP=10.9.0.$((n + 1)) bash 3720.sh $n 8000 10.9.0.$((n + 1)) 10.9.0.1 & done
      ranks 3847.sh 16 2 4
  GLM5.2.md:4059:
    device: 950dt
    start: |
      export MODEL_PATH=GLM-5.2 NIC_NAME=eth0
      for n in 0 1; do
        local_ip=10.9.0.$((n + 1)) LOCAL_IP=10.9.0.$((n + 1)) P0_IP=10.9.0.1 PP_RANK=$n bash 4059.sh &
      done
      ranks 4192.sh 2 8 2
  GLM5.3-Flash.md:1137:
    device: 910b3
    start: |
      export MODEL_PATH=GLM-5.3-Flash NIC_NAME=eth0
      LOCAL_IP=10.9.0.1 SERVER_ROLE_ARGS="--api-server-count 1" bash 1137.sh 0,1,2,3,4,5,6,7 9081 2 0 10.9.0.1 12321 1 &
      LOCAL_IP=10.9.0.2 SERVER_ROLE_ARGS="--headless --data-parallel-start-rank 1" \
        bash 1137.sh 0,1,2,3,4,5,6,7 9082 2 1 10.9.0.1 12321 1 &
      ranks 1272.sh 8 2 2
  Kimi-K3.1-Pro.md:189: &k31-a3
    device: a3
    start: &k31 |
      export API_PORT=8000 MASTER_ADDR=10.9.0.1 MASTER_PORT=41000 PREFILL_DP_RPC_PORT=16341
      for n in 0 1 2 3; do NODE_RANK=$n local_ip=10.9.0.$((n + 1)) bash ${blocks[0]} & done
      if [ $device = a3 ]; then ranks ${blocks[1]} 4 16 4; else ranks ${blocks[1]} 4 8 4; fi
  Kimi-K3.1-Pro.md:466: &k31-950 {model: kimi-k3.1-w4a8-mxfp, device: 950dt, start: *k31}
  Kimi-K3.1-Pro.md:926: *k31-a3
  Kimi-K3.1-Pro.md:1183: *k31-950
  Kimi-K3.1-Pro.md:1631: *k31-a3
  Kimi-K3.1-Pro.md:1909: *k31-950
  Kimi-K3.1-Pro.md:2312:
    model: kimi-k3.1-w4a8-mxfp
    device: 950dt
    start: |
      export API_PORT=8000 MASTER_PORT=41000
      for n in 0 1 2 3; do MASTER_ADDR=10.9.0.1 NODE_RANK=$n local_ip=10.9.0.$((n + 1)) bash 2312.sh & done
      for n in {0..7}; do MASTER_ADDR=10.1.0.1 NODE_RANK=$n local_ip=10.1.0.$((n + 1)) bash 2434.sh $n & done
  Kimi-K3.md:738: &k3-950
    model: kimi-k3-w4a8-mxfp
    edit: &headless {--node-rank $4: --node-rank $4 $headless}
    device: 950dt
    start: &k3 |
      if [ $device = a3 ]; then tp=16; else tp=8; fi
      for n in 0 1 2 3; do
        local_ip=10.9.0.$((n + 1)) bash ${blocks[0]} $(seq -s, 0 $((tp - 1))) 8000 1 $n 10.9.0.1 41000 $tp &
        export headless=--headless
      done
      ranks ${blocks[1]} 4 $tp 4
  Kimi-K3.md:908: &k3-a3 {model: kimi-k3-w4a8, edit: *headless, device: a3, start: *k3}
  Kimi-K3.md:1147: *k3-950
  Kimi-K3.md:1318: *k3-a3
  Kimi-K3.md:1671: *k3-950
  Kimi-K3.md:1879: *k3-a3
  MiniMax-M3.1-Flash.md:673:
    device: 910b3
    start: |
      for n in 0 1; do LOCAL_IP=10.1.0.$((n + 1)) PREFILL_HEAD_IP=10.1.0.1 PREFILL_NODE_RANK=$n bash 673.sh & done
      for n in {0..7}; do
        LOCAL_IP=10.2.0.$((n / 2 + 1)) DECODE_HEAD_IP=10.2.0.1 HOST_INDEX=$((n / 2)) LOCAL_RANK=$((n % 2)) bash 778.sh &
      done
  MiniMax-M3.1-Flash.md:934:
    device: a3
    start: &m31 |
      export DECODE_HEAD_IP=10.2.0.1
      LOCAL_IP=10.1.0.1 bash ${blocks[0]} &
      if [ $device = a3 ]; then last=3; else last=1; fi
      for n in $(seq 0 $last); do
        LOCAL_IP=10.2.0.1 bash ${blocks[1]} $n &
        LOCAL_IP=10.2.0.2 bash ${blocks[2]} $n &
      done
  MiniMax-M3.1-Flash.md:1366: {device: 950dt, start: *m31}
  MiniMax-M3.1-Flash.md:2046: {device: 950dt, start: *m31}
  MiniMax-M3.1-Flash.md:2597: &long-a3
    device: a3
    start: named_ranks ${blocks[0]} 1 16 1; named_ranks ${blocks[1]} 4 8 2
  MiniMax-M3.md:669: &m3-a3
    device: a3
    start: named_ranks ${blocks[0]} 1 16 1; named_ranks ${blocks[1]} 8 4 2
  MiniMax-M3.md:937: &m3-950
    device: 950dt
    start: named_ranks ${blocks[0]} 2 4 1; named_ranks ${blocks[1]} 2 4 1
  MiniMax-M3.md:1461: *m3-a3
  MiniMax-M3.md:1683: *m3-950
  MiniMax-M3.md:2252: *long-a3
  Qwen3.5-397B-A17B.md:967:
    device: 910b3
    start: |
      local_ip=10.1.0.1 bash 967.sh 0,1,2,3,4,5,6,7 30060 1 0 10.1.0.1 6884 8 &
      local_ip=10.2.0.1 bash 1025.sh 0,1,2,3,4,5,6,7 30050 1 0 10.2.0.1 6884 8 &
  Qwen3.8-Flash-Next.md:846:
    device: 950dt
    start: for n in 0 1; do for each in 846.sh 912.sh; do local_ip=10.1.0.1 rank=$n bash $each & done; done
  decoder_append_prefill.md:70:
    model: qwen3-8b
    start: ASCEND_RT_VISIBLE_DEVICES=0 bash 70.sh & ASCEND_RT_VISIBLE_DEVICES=1 bash 87.sh &
  encoder_cache_offload.md:35: &vision {model: qwen2.5-vl-7b}
  encoder_cache_offload.md:92: *vision
  epd_disaggregation.md:249: &epd
    model: qwen2.5-vl-7b
    start: bash 249.sh & bash 271.sh &
  epd_disaggregation.md:271: *epd
  epd_disaggregation.md:331: {model: qwen2.5-vl-7b, start: bash 249.sh & bash 331.sh &}
  epd_disaggregation.md:367: {model: qwen2.5-vl-7b, start: bash 249.sh & bash 367.sh &}
  hisparse.md:59:
    model: glm-5.2-w4a4c8
    device: 950dt
    edit: {'"$MODEL_PATH"': '"$MODEL_PATH" --tensor-parallel-size 8 --enable-expert-parallel --max-model-len 32768'}
    start: bash 59.sh
  hisparse.md:119:
    model: glm-5.2-w4a4c8
    device: 950dt
    edit: {-parallel-size 2: -parallel-size 8, --block-size: --enable-expert-parallel --max-model-len 32768 --block-size}
    start: HCCL_IF_IP=10.1.0.1 bash 119.sh & HCCL_IF_IP=10.2.0.1 bash 139.sh &
  kv_cache_pool_ascend_store.md:301: &both-roles
    start: ROLE=prefill LOCAL_IP=10.1.0.1 bash ${blocks[0]} & ROLE=decode LOCAL_IP=10.2.0.1 bash ${blocks[0]} &
  kv_cache_pool_ascend_store.md:976: *both-roles
  large_scale_ep.md:102:
    device: a3
    start: |
      for n in 0 1; do local_ip=10.1.0.1 bash ${blocks[0]} 2 10.1.0.1 13395 $n $n $((9000 + n)) 2 & done
      for n in {0..15}; do local_ip=10.2.0.1 bash ${blocks[1]} 16 10.2.0.1 13395 $n $n $((9000 + n)) 16 & done
  preempt_offload_connector.md:121:
    model: qwen3-8b
    start: |
      ASCEND_RT_VISIBLE_DEVICES=0 vllm serve /path/to/model --port 8100 --kv-transfer-config '{
        "kv_connector": "MooncakeConnectorV1", "kv_role": "kv_producer", "kv_port": "27000",
        "kv_connector_extra_config": {"prefill": {"dp_size": 1, "tp_size": 1}, "decode": {"dp_size": 1, "tp_size": 1}}}' &
      ASCEND_RT_VISIBLE_DEVICES=1 bash 121.sh &
  preempt_offload_connector.md:201: {model: qwen3-8b}
