"""This module reports what we do not model, at the place where the target asks for it."""

from types import SimpleNamespace
from typing import NoReturn

from ascendsim.events import GapHit, Noted
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process


class Unmodelled(BaseException):
    """This is raised for a gap outside any simulated thread.

    It is no `Exception`, so the target's handlers let it through.
    """

    def __init__(self, what: str, where: str | None) -> None:
        super().__init__(what)
        self.what, self.where = what, where


class WithheldError(OSError):
    """The simulation keeps the target from the real world.

    A real machine can lack a tool or a route too, so the target may cope. If it does not, that is our gap.
    """


def unsupported(what: str, where: str | None = None, traceback: str | None = None) -> NoReturn:
    """Report a gap and stop this thread.

    Connectors swallow exceptions, so an exception would look like their failure.
    """
    where = where or locations.here()
    if this_process().thread_name() is None:
        raise Unmodelled(what, where)
    spec = this_process().spec
    this_process().emit(
        GapHit,
        instance=spec.instance,
        where=where,
        what=locations.strip_scratch_path(what),
        traceback=traceback,
        process=spec.name,
    )
    this_process().halt()


def note(text: str) -> None:
    this_process().emit(Noted, text=text)


class Bundle(SimpleNamespace):
    """A bundle is a stand-in with only a few attributes.

    Its class is ours, so a missing attribute is seen as our gap.
    """
