"""A proxy of a user's own. It gives requests no id, and spoils the answers that ask for two or three tokens."""

import argparse

import httpx
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import Response

app = FastAPI()
parser = argparse.ArgumentParser()
for flag in ("host", "port", "prefiller-hosts", "prefiller-ports", "decoder-hosts", "decoder-ports"):
    parser.add_argument(f"--{flag}")
args = parser.parse_args()


@app.post("/v1/completions")
async def complete(request: Request):
    body = await request.json()
    first = body | {"max_tokens": 1, "stream": False, "kv_transfer_params": {"do_remote_decode": True}}
    async with httpx.AsyncClient(timeout=None) as client:
        prefilled = await client.post(
            f"http://{args.prefiller_hosts}:{args.prefiller_ports}/v1/completions", json=first
        )
        second = body | {"kv_transfer_params": prefilled.json()["kv_transfer_params"]}
        decoded = await client.post(f"http://{args.decoder_hosts}:{args.decoder_ports}/v1/completions", json=second)
    frames = decoded.content.split(b"\n\n")
    return Response(b"\n\n".join({2: frames[:1], 3: [frames[0], *frames]}.get(body["max_tokens"], frames)))


uvicorn.run(app, host=args.host, port=int(args.port))
