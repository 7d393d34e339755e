"""This job turns a recording into kernel_details.csv. Its result is what went wrong, if anything did.

torch_npu cannot do that in a worker, which is a daemon process. It prints its errors, and raises none.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

_SHOWN_LINES = 8


def _analyse(folder: str, backend: str) -> None:
    if backend == "cpu":
        from ascendsim_backend.cpu.profiler import analyse

        analyse(folder)
    else:
        import torch_npu.profiler.profiler

        torch_npu.profiler.profiler.analyse(folder)


if __name__ == "__main__":
    with tempfile.TemporaryFile("w+", errors="replace") as said, os.fdopen(os.dup(1), "w") as ours:
        for descriptor in (1, 2):  # It also starts other processes.
            os.dup2(said.fileno(), descriptor)
        try:
            _analyse(*sys.argv[1:])
        except Exception as error:
            print(f"{type(error).__name__}: {error}")
        sys.stdout.flush()
        said.seek(0)
        problem = (
            "".join(said.readlines()[-_SHOWN_LINES:]).strip() or "It wrote no kernel_details.csv, and gave no reason."
        )
        print(
            json.dumps({"result": None if any(Path(sys.argv[1]).rglob("kernel_details.csv")) else problem}), file=ours
        )
