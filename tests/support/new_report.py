"""For `tox -e npu`: empties the folder npu-report, and lists there the versions of Python and its packages."""

import platform
import shutil
from importlib import metadata
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "npu-report"

if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    packages = sorted({f"{each.name}=={each.version}" for each in metadata.distributions()}, key=str.lower)
    lines = platform.platform(), f"Python {platform.python_version()}", *packages
    (FOLDER / "versions.txt").write_text("".join(f"{line}\n" for line in lines))
    print(f"Attach {FOLDER} to a report. Its logs have this machine's paths and settings, so look at them first.")
