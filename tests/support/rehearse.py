"""Runs `tox -e npu` on the stand-in machine, as in upstream's container: without root, and without a namespace to make.

The whole rehearsal is inside a namespace of its own, which has only loopback. The first argument is Mooncake's
requirement, and the others go to pytest.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import stand_in_machine

from ascendsim_backend import namespace

ROOT, USER, CLONE_NEWUSER = Path(__file__).parents[2], 1000, 0x10000000


def as_in_a_container():
    """Become a plain user. Such a user loses all capabilities when the next program starts."""
    maps = {"setgroups": "deny", "uid_map": f"{USER} {os.geteuid()} 1", "gid_map": f"{USER} {os.getegid()} 1"}
    assert ctypes.CDLL(None).unshare(CLONE_NEWUSER) == 0
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    namespace.isolate()
    Path("/proc/sys/user/max_user_namespaces").write_text("0")


def rehearse(folder, mooncake, *arguments):
    env = stand_in_machine.make(machine := folder / "machine", mooncake)
    (machine / "bin/npu-smi").symlink_to(shutil.which("true"))
    env |= {"ASCEND_HOME_PATH": str(machine), "ATB_HOME_PATH": str(machine)}
    python = machine / "bin/python"
    # These two fetch what is needed, while there is a network.
    subprocess.run([python, "-m", "ascendsim", "run", "single", "--target=installed"], env=env, check=True)
    wheels = "--quiet", "--wheel-dir", folder / "wheels", f"{ROOT}[test]", "hatchling", "editables"
    subprocess.run([sys.executable, "-m", "pip", "wheel", *wheels], check=True)
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder / "wheels")}

    def tox(**variables):
        command = [python, "-m", "tox", "-e", "npu", "--workdir", folder / "tox", "--", *arguments]
        return subprocess.run(command, env=env | variables, cwd=ROOT, preexec_fn=as_in_a_container).returncode

    assert tox(**{namespace.WAIVER: ""}) != 0, "the tests ran, although the user had not chosen the host's network"
    assert namespace.WAIVER in (ROOT / "npu-report/doctor.json").read_text()
    assert tox(**{namespace.WAIVER: "1"}) == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rehearse(Path(scratch), *sys.argv[1:])
