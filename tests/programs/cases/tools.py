"""The server's own parsers meet a reasoning block and a tool call: a scripted one, and one from a grammar."""

import subprocess
import time

import requests

PARSERS = "--enable-auto-tool-choice", "--tool-call-parser=hermes", "--reasoning-parser=qwen3"
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ASKED = {
    "messages": [{"role": "user", "content": "Is it raining?"}],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}],
}
ANSWER = '<think>I must look.</think><tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'

server = subprocess.Popen(["vllm", "serve", "qwen3-tiny", "--enforce-eager", "--max-model-len=512", *PARSERS])
time.sleep(120)
forced = {"tool_choice": "required", "chat_template_kwargs": {"enable_thinking": False}}
for options in ({"vllm_xargs": {"ascendsim_answer": ANSWER}}, forced):
    answer = requests.post("http://localhost:8000/v1/chat/completions", json=ASKED | options).json()
    message = answer["choices"][0]["message"]
    print(message.get("reasoning"), message["tool_calls"][0]["function"])
server.terminate()
