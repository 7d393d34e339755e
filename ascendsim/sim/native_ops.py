"""A worker asks for the schemas and preconditions of the target's own ops, and for their compiled meta kernels."""

import functools
from collections.abc import Callable

from ascendsim.protocol.messages import Program
from ascendsim.sim.world import SimProcess
from ascendsim.targets import meta_kernels
from ascendsim.targets.cache import Cache
from ascendsim.targets.preconditions import NativeSource
from ascendsim.targets.target import Target


class NativeOps:
    """This service reads the target's C++ source when a worker first needs it."""

    def __init__(self, target: Target, progress: Callable[[str], None]) -> None:
        self._schemas = functools.cache(lambda op: meta_kernels.schemas_of(target, op))
        self._source = functools.cache(lambda: NativeSource(target.sources))
        self._folder = functools.cache(lambda: meta_kernels.ensure_meta_kernels(target, Cache(progress=progress)))

    def schemas(self, process: SimProcess, op: str) -> list[str]:
        return self._schemas(op)

    def preconditions(self, process: SimProcess, op: str) -> Program | None:
        return self._source().program_of(op)

    def meta_kernels(self, process: SimProcess) -> tuple[str, str]:
        """Return the kernels' folder, or the reason why there is none."""
        try:
            return str(self._folder()), ""
        except meta_kernels.NoMetaKernelsError as error:
            return "", str(error)
