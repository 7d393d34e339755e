"""Run this as `python -m ascendsim_backend.supervisor FD SOCKET isolated|shared`.

It ends its servers when FD closes.
"""

import sys
from multiprocessing.connection import Connection

from ascendsim_backend import namespace

if __name__ == "__main__":
    backend = Connection(int(sys.argv[1]))
    try:
        if sys.argv[3] == "isolated":
            namespace.isolate()
    except OSError as error:
        backend.send(error)
    else:
        from ascendsim_backend.supervisor.service import serve  # NumPy starts threads, which must come after

        serve(backend, sys.argv[2])
