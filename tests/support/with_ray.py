"""Runs `ascendsim ARGUMENTS --ray ADDRESS` against a Ray of its own, in a network namespace with only loopback."""

import json
import os
import subprocess
import sys
import tempfile

from ascendsim_backend.namespace import isolate

isolate()
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # the second means 127.0.0.1

import ray  # noqa: E402

with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    settings = {"include_dashboard": False, "object_store_memory": 100 << 20, "_node_ip_address": "127.0.0.1"}
    address = ray.init("local", num_cpus=2, _temp_dir=folder, **settings).address_info["gcs_address"]
    try:
        code = subprocess.run([sys.executable, "-m", "ascendsim", *sys.argv[1:], "--ray", address], stdout=sys.stderr)
    finally:
        ray.shutdown()
print(json.dumps(code.returncode) if code.returncode in (0, 1) else sys.exit(code.returncode))
