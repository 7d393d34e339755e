import json
import re
import tarfile

import pytest
import runtime
from packaging.version import Version

from ascendsim import events
from ascendsim.driver.proxy import Proxy
from ascendsim.interfaces import Leg
from ascendsim.protocol.oracle import Sample
from ascendsim.protocol.request_ids import request_id
from ascendsim.scenario.workload import Request
from ascendsim.targets import index
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim_backend.completions import completion

pytestmark = pytest.mark.target(DEFAULT_TARGET, group="proxy")

SAID = {"remote_block_ids": [[3, 4]], "remote_port": 36000}


@pytest.fixture(scope="module")
def examples():
    def fetch(folder, scratch):
        archive = index.download("vllm-ascend", Version(DEFAULT_TARGET), scratch, prefer_wheel=False, progress=print)
        with tarfile.open(archive) as files:
            for member in files:
                if member.isfile() and "/examples/disaggregated_prefill_v1/" in member.name:
                    (folder / member.name.rpartition("/")[2]).write_bytes(files.extractfile(member).read())

    return Cache().ensure("tests", f"proxies-{DEFAULT_TARGET}", fetch)


class Recorder(list):
    now_ns, metaserver_url = 0, "http://127.0.0.1:9000/v1/metaserver"

    def submit(self, instance, leg):
        request = completion(leg, None)
        self.append({"to": instance, "path": request.path, "id": request.headers["X-Request-Id"], "body": request.body})


def without_ids(requests):
    """Each proxy makes up an id, which must be the same for both legs, and picks its own port."""
    [name] = {request.pop("id") for request in requests}
    return json.loads(re.sub(r":\d+/v1/", ":PORT/v1/", json.dumps(requests).replace(name, "ID")))


@pytest.mark.parametrize(
    ("file", "decode_first"),
    [("load_balance_proxy_server_example.py", []), ("load_balance_proxy_layerwise_server_example.py", ["decode"])],
)
def test_ours_sends_what_upstreams_example_sends(examples, target, file, decode_first):
    ours = Recorder()
    proxy = Proxy(ours, {"prefill": "prefill", "decode": "decode"}, decode_first, Sample(), lambda event: None)
    proxy.admit(Request(0, 0, [1, 2, 3], 16, "", 0))
    if decode_first:
        proxy.on_call(events.ProxyCalled(0, "decode", 0, SAID | {"request_id": request_id(0)}))
    else:
        proxy.on_answer(events.LegAnswered(0, 0, "prefill", (7,), "length", SAID))
    given = {"body": completion(Leg(0, [1, 2, 3], 16), None).body, "said": SAID}
    theirs = runtime.script("upstream_proxy.py", runtime.environment(target), examples / file, given=given)
    assert without_ids(ours) == without_ids(theirs)
