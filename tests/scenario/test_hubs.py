"""A model's small files come from a hub. A local server plays both hubs here."""

import http.server
import json
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from ascendsim import load
from ascendsim.errors import AscendsimError
from ascendsim.preflight.planning.building import build
from ascendsim.preflight.reading.sources import read_launches
from ascendsim.scenario import hubs
from ascendsim.scenario.models import find_model
from ascendsim.scenario.presets import PRESETS

FILES = {"config.json": json.dumps(PRESETS["qwen3-tiny"]["config"]), "tokenizer.json": "{}", "modeling.py": "1 / 0"}
HEADER = json.dumps({"model.norm.weight": {"shape": [8], "dtype": "BF16"}}).ljust(100)
FILES["model.safetensors"] = f"{chr(len(HEADER))}\0\0\0\0\0\0\0{HEADER}the weights"


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """Gives the files that were asked of ModelScope. Hugging Face has nothing."""
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            asked.extend(parse_qs(url.query).get("FilePath", ()))
            text = FILES.get(asked[-1]) if url.path == "/api/v1/models/team/chat/repo" else None
            self.send_response(200 if text else 404)
            self.end_headers()
            self.wfile.write((text or "").encode())

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(
            "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/{revision}/{filename}"
        )
        monkeypatch.setenv("MODELSCOPE_DOMAIN", url)
        monkeypatch.setenv("ASCENDSIM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield asked
        server.shutdown()


def model_of(name):
    return find_model(load("single", overrides=[f"model={name}"]))


def test_modelscope_gives_the_small_files_once_and_the_report_says_so(asked, monkeypatch):
    assert model_of("team/chat").notes == ("The config of team/chat came from ModelScope.",)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    kept = {file.name: file.read_text() for file in hubs.fetch("team/chat").folder.iterdir()}
    assert kept.keys() == {"config.json", "tokenizer.json", "checkpoint-headers.json"}
    assert json.loads(kept["checkpoint-headers.json"]) == {"model.norm.weight": [[8], "BF16"]}
    assert asked.count(hubs.CONFIG) == 1 and "modeling.py" not in asked


@pytest.mark.parametrize(
    ("script", "is_asked"),
    [
        ("vllm serve team/chat", True),
        ("HF_HUB_OFFLINE=1 vllm serve team/chat", False),
        ("vllm serve models/chat", False),
        ("vllm serve /team/chat", False),
    ],
)
def test_a_script_names_a_hub_id(asked, tmp_path, script, is_asked):
    (tmp_path / "serve.sh").write_text(script)
    launches = read_launches([tmp_path / "serve.sh"], {})
    if is_asked:
        assert build(launches, None, ()).scenario.model == "team/chat"
    else:
        with pytest.raises(AscendsimError, match=r"copy only config\.json"):
            build(launches, None, ())
    assert bool(asked) == is_asked


def test_an_unknown_model_names_both_hubs(asked):
    with pytest.raises(AscendsimError, match=r"Hugging Face: .*ModelScope: "):
        model_of("team/other")


def test_nothing_is_asked_offline_or_for_a_local_path(asked, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "team").mkdir()
    for path in ("team/chat", "/team/chat", "./other/chat"):
        with pytest.raises(AscendsimError, match="no preset, folder or hub id"):
            model_of(path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(AscendsimError, match="HF_HUB_OFFLINE"):
        model_of("other/chat")
    assert asked == []
