"""Small scenarios, as data."""

SMALL = {"max-num-seqs": 4, "max-model-len": 2048, "max-num-batched-tokens": 1024, "num-gpu-blocks-override": 128}


def alone(args, **top):
    return {"instances": {"server": {"args": SMALL | args}}, **top}


def split(prefill, decode, copies=1, connector="MooncakeConnectorV1", **top):
    sides = {"prefill": prefill, "decode": decode}
    kinds = {"dp": "data", "tp": "tensor", "pp": "pipeline"}
    sizes = {
        side: {f"{short}_size": args.get(f"{kind}-parallel-size", 1) for short, kind in kinds.items()}
        for side, args in sides.items()
    }
    extra = {} if "V2" in connector else sizes
    config = {"kv_connector": connector, "kv_port": 36000, "kv_connector_extra_config": extra}
    instances = {
        f"{side}{copy}": {
            "host": f"{side}{copy}",
            "args": SMALL | args | {"kv-transfer-config": config | {"kv_role": role}},
        }
        for (side, args), role in zip(sides.items(), ("kv_producer", "kv_consumer"), strict=True)
        for copy in range(copies)
    }
    return {"instances": instances, "runner": "light", **top}
