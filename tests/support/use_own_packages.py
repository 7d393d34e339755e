"""For `tox -e npu`: lets its environment see the packages of the Python that tox was started from.

vLLM, vllm-ascend and torch_npu are built for the machine's CANN, so they cannot be installed anew.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ASK = (
    "import importlib.util, site\n"
    "if importlib.util.find_spec('torch_npu'): print(site.getusersitepackages(), *site.getsitepackages(), sep='\\n')"
)

outside = [folder for folder in os.get_exec_path() if folder != os.path.dirname(sys.executable)]
python = shutil.which("python3", path=os.pathsep.join(outside))
folders = python and subprocess.run([python, "-c", ASK], capture_output=True, text=True).stdout.splitlines()
if not folders:
    sys.exit(f"There is no NPU to test on: {python} has no torch_npu. Run tox where vllm-ascend is installed.")
lines = "".join(f"import site; site.addsitedir({folder!r})\n" for folder in folders)
Path(sysconfig.get_path("purelib"), "own_packages.pth").write_text(lines)
