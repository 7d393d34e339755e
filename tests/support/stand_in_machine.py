"""Makes a Python environment that looks like that of a machine with NPUs. The CPU device is its torch_npu."""

import os
import shutil
import sysconfig
import venv
from pathlib import Path

from ascendsim.launch.environment import VIRTUAL_DEVICE_ENV
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_serving
from ascendsim.targets.target import resolve
from ascendsim_backend.mooncake_wheel import REQUIREMENT, ensure_mooncake

RELEASE = "0.26.0rc1"


def make(folder, mooncake=REQUIREMENT):
    """Return the variables of a shell in which that environment is active."""
    cache = Cache()
    target, mooncake = resolve(RELEASE, None, cache), ensure_mooncake(cache, mooncake)
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    shutil.copy(Path(__file__).with_name("stand_in_npu.py"), site / "torch_npu.py")
    (info := site / "torch_npu-2.10.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: torch_npu\nVersion: 2.10.0\n")
    (info / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    paths = [target.vllm.root, target.ascend.root, *target.runtime, ensure_serving(target.vllm, cache), mooncake.folder]
    ours = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (site / "machine.pth").write_text("\n".join([*map(str, paths), ours]))
    (folder / "bin/mooncake_master").symlink_to(mooncake.master)
    env = {**os.environ, **VIRTUAL_DEVICE_ENV, "TORCH_DEVICE_BACKEND_AUTOLOAD": "1", "ASCEND_RT_VISIBLE_DEVICES": "5,7"}
    env |= {"LD_LIBRARY_PATH": str(mooncake.libraries), "PYTHONPYCACHEPREFIX": str(target.bytecode)}
    return env | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
