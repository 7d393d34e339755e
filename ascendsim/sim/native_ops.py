"""A worker asks for the target's compiled meta kernels when it meets an op for which we have no rule."""

from collections.abc import Callable

from ascendsim.sim.world import SimProcess
from ascendsim.targets import meta_kernels
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import Target


class NativeOps:
    def __init__(self, target: Target, progress: Callable[[str], None]) -> None:
        self._target, self._progress = target, progress

    def meta_kernels(self, process: SimProcess, op: str) -> tuple[str, str]:
        """Return the kernels' folder, or the reason why there is none."""
        try:
            if not meta_kernels.defines(self._target, op):
                return "", "the target's source does not define it"
            return str(meta_kernels.ensure_meta_kernels(self._target, Cache(progress=self._progress))), ""
        except meta_kernels.NoMetaKernelsError as error:
            return "", str(error)
