"""Real clients call `ascendsim serve`."""

import contextlib
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from command import COMMAND, ascendsim

from ascendsim import load

SECRET = "only-the-client-knows-this"
SHARED = "Answer briefly and in plain words. " * 40
SCRIPT = "vllm serve Qwen/Qwen3-0.6B --served-model-name chat --max-model-len 1024 --enforce-eager\n"


@contextlib.contextmanager
def serving(*arguments):
    """Gives the server's process, with its URL. Afterwards, the process has its output too."""
    with subprocess.Popen(
        [*COMMAND, "serve", *map(str, arguments), "--port", "0", "--runner", "light"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            server.url = server.stdout.readline().split()[2]
            yield server
            server.send_signal(signal.SIGINT)
            server.output = server.communicate(timeout=120)[0]
        finally:
            server.kill()


def curl(*words, body=None):
    line = ["curl", "--silent", "--fail-with-body", "--noproxy", "*", "--max-time", "60", *words]
    if body:
        line += ["--header", "Content-Type: application/json", "--header", "Transfer-Encoding: chunked", "-d", "@-"]
    return subprocess.run(line, input=body and json.dumps(body), capture_output=True, text=True, check=True).stdout


@pytest.mark.releases
def test_clients_stream_hang_up_and_crowd_in_and_the_saved_scenario_agrees(tmp_path):
    saved = tmp_path / "saved.yaml"
    with serving("pd-mooncake", "--save", saved, "--json", tmp_path / "report.json") as server:
        listening = [each for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=SECRET, max_retries=0)

        def chat(text, tokens, **options):
            messages = [{"role": "user", "content": text}]
            return client.chat.completions.create(model="qwen3-tiny", messages=messages, max_tokens=tokens, **options)

        began_s = time.monotonic()
        chunks = list(chat(SECRET, 200, stream=True))
        assert time.monotonic() - began_s > 0.2  # Each token takes over a simulated millisecond.
        assert chunks[-1].choices[0].finish_reason == "length"
        assert len("".join(chunk.choices[0].delta.content for chunk in chunks)) == 200
        answer = curl(f"{server.url}/v1/completions", body={"prompt": "Hello", "max_tokens": 3})
        assert json.loads(answer)["usage"]["completion_tokens"] == 3
        with chat("A long story", 4000, stream=True) as stream:
            assert len([chunk for _, chunk in zip(range(4), stream, strict=False)]) == 4
        with ThreadPoolExecutor(50) as pool:
            answers = list(pool.map(lambda number: chat(f"{SHARED}{number}", 5), range(50)))
        assert [each.usage.completion_tokens for each in answers] == [5] * 50
        assert curl(f"{server.url}/health") == ""
        assert "vllm:num_requests_running" in curl(f"{server.url}/metrics")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (server.returncode, report["verdict"], report["metrics"]["completed"]) == (0, "pass", 52), server.output
    scenario = load(saved)
    assert [fault.kind for fault in scenario.faults] == ["abort"]
    assert sum(each.shared_prefix_tokens > 200 for each in scenario.workload.arrivals) == 50
    assert not any(text in saved.read_text() for text in (SECRET, "briefly"))
    assert ascendsim("run", saved, "--json", tmp_path / "again.json").returncode == 0
    assert json.loads((tmp_path / "again.json").read_text())["metrics"]["completed"] == 52


@pytest.mark.releases
def test_a_launch_script_is_served_under_its_own_name(write):
    with serving(write(SCRIPT, "start.sh")) as server:
        answer = curl(f"{server.url}/v1/completions", body={"model": "chat", "prompt": "Hello", "max_tokens": 2})
        assert json.loads(answer)["model"] == "chat"
    assert (server.returncode, server.output.split()[0]) == (0, "PASS")


def test_a_port_that_is_taken_is_named_before_anything_starts():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = ascendsim("serve", "single", "--port", taken.getsockname()[1])
    assert (done.returncode, "another --host or --port" in done.stderr) == (2, True)
