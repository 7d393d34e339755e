"""This script starts a fork server: `python -S -P boot.py FD FOLDER...`.

Our own package is loaded by its path. Its parent folder may be the user's site-packages, which the target must not see.
"""

import importlib.util
import site
import sys
from pathlib import Path

if __name__ == "__main__":
    for folder in sys.argv[2:]:
        site.addsitedir(folder)
    spec = importlib.util.spec_from_file_location("ascendsim", Path(__file__).parents[2] / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["ascendsim"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ascendsim"])

    from ascendsim.guest.forkserver.server import serve

    descriptor, sys.argv = int(sys.argv[1]), ["vllm", "serve"]
    serve(descriptor)
