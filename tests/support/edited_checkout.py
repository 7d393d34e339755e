"""A checkout whose worker crashes with what its imports read. So a verdict shows which code really ran."""

import re

from outcomes import edit

WORKER = "vllm_ascend/worker/worker.py"
SMALL = ["workload.requests=1", "runner=light"]
_IMPORTS = """
import os as _os
from vllm_ascend.extra import VALUE as _EAGER
with open(_os.path.join(_os.path.dirname(__file__), "extra.txt")) as _stream:
    _DATA = _stream.read()
_VARIABLE = _os.environ.get("EXTRA", "0")


def _show():
    from vllm_ascend.lazy import VALUE

    if int(seen := f"{_EAGER}{_DATA}{_VARIABLE}{VALUE}"):
        raise KeyError(f"saw {seen}")


"""
FILES = {"eager": "vllm_ascend/extra.py", "data": "vllm_ascend/worker/extra.txt", "lazy": "vllm_ascend/lazy.py"}


def prepare(checkout):
    edit(checkout / WORKER, "class NPUWorker(", _IMPORTS + "class NPUWorker(")
    edit(checkout / WORKER, "    def init_device(self):\n", "    def init_device(self):\n        _show()\n")
    for kind, name in FILES.items():
        (checkout / name).write_text(content(kind, 0))
    return checkout


def content(kind, digit):
    return str(digit) if kind == "data" else f"VALUE = {digit}\n"


def seen_by(report):
    """Return the digits of the eager module, the data file, the variable and the lazy module."""
    assert not report.unsupported, report.unsupported
    return re.search(r"saw (\d+)", report.findings[0].message)[1] if report.findings else "0000"
