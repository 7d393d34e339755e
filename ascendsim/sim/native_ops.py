"""A worker asks for the schemas of the target's own ops, and for their compiled meta kernels where we have no rule."""

from collections.abc import Callable

from ascendsim.sim.world import SimProcess
from ascendsim.targets import meta_kernels
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import Target


class NativeOps:
    def __init__(self, target: Target, progress: Callable[[str], None]) -> None:
        self._target, self._progress = target, progress

    def schemas(self, process: SimProcess, op: str) -> list[str]:
        return meta_kernels.schemas_of(self._target, op)

    def meta_kernels(self, process: SimProcess) -> tuple[str, str]:
        """Return the kernels' folder, or the reason why there is none."""
        try:
            return str(meta_kernels.ensure_meta_kernels(self._target, Cache(progress=self._progress))), ""
        except meta_kernels.NoMetaKernelsError as error:
            return "", str(error)
