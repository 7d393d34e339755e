"""A program starts `vllm serve`, waits for it, calls it, and measures it with `vllm bench serve`."""

import subprocess
import time

import openai
import requests

URL = "http://localhost:8123"
server = subprocess.Popen(["vllm", "serve", "qwen3-tiny", "--port=8123", "--enforce-eager", "--max-model-len=256"])
while server.poll() is None:
    try:
        requests.get(f"{URL}/health").raise_for_status()
        break
    except requests.ConnectionError:
        time.sleep(1)
client = openai.OpenAI(base_url=f"{URL}/v1", api_key="none")
answer = client.chat.completions.create(model="qwen3-tiny", messages=[{"role": "user", "content": "Hi"}], max_tokens=5)
print("tokens:", answer.usage.completion_tokens)
sizes = "--num-prompts=6", "--random-input-len=40", "--random-output-len=7"
subprocess.run(["vllm", "bench", "serve", "--model=qwen3-tiny", f"--base-url={URL}", *sizes], check=True)
server.terminate()
server.wait()
