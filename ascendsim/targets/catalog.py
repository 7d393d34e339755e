"""This module reads what data/targets.toml says about releases and their requirements."""

import tomllib

from ascendsim.files.package import DATA

_FACTS = tomllib.loads((DATA / "targets.toml").read_text())

TESTED: list[str] = _FACTS["tested"]
DEFAULT_TARGET = TESTED[-1]
VERSION_SENSITIVE: list[str] = _FACTS["version_sensitive"]
SKIPPED: list[str] = _FACTS["skipped"]
SERVING: list[str] = _FACTS["serving"]
TESTING: list[str] = _FACTS["testing"]
DEFAULT_TORCH_NPU: str = _FACTS["default_torch_npu"]
DEFAULT_CANN: str = _FACTS["default_cann"]
IMAGE_PACKAGES: dict[str, list[str]] = _FACTS["image_packages"]
