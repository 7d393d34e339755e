"""Every backend gives the target these environment variables, and this package metadata."""

from pathlib import Path

from ascendsim.targets.target import Target

# On every backend, the target tells nobody that it ran.
QUIET_ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# The target loads no device of its own, and starts no threads in native libraries.
VIRTUAL_DEVICE_ENV = {
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def metadata_of(target: Target) -> dict[str, str]:
    """Return the files of the package metadata through which vLLM finds its plugins. A checkout does not have them."""
    files = {}
    for tree, version in ((target.vllm, target.vllm_version), (target.ascend, target.ascend.version() or "0")):
        info = f"{tree.package}-{version}.dist-info"
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {tree.package}\nVersion: {version}\n"
        files[f"{info}/entry_points.txt"] = "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
            for group, points in tree.entry_points().items()
        )
    for requirement in target.ascend.requirements():  # The target chooses some paths by the version of its Triton.
        for pin in requirement.specifier if requirement.name == "triton-ascend" else ():
            about = f"Metadata-Version: 2.1\nName: triton-ascend\nVersion: {pin.version}\n"
            files["triton_ascend-0.dist-info/METADATA"] = about
    return files


def write_metadata(target: Target, folder: Path) -> Path:
    for name, text in metadata_of(target).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
