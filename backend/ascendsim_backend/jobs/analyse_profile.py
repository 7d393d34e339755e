"""This module turns a recording into kernel_details.csv.

torch_npu cannot do that in a worker, which is a daemon process.
"""

import json
import sys

if __name__ == "__main__":
    if sys.argv[2] == "cpu":
        from ascendsim_backend.cpu.profiler import analyse

        analyse(sys.argv[1])
    else:
        import torch_npu.profiler.profiler

        torch_npu.profiler.profiler.analyse(sys.argv[1])
    print(json.dumps({"result": None}))
