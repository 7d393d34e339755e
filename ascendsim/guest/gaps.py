"""Reports what we do not model, at the place where the target asks for it."""

from types import SimpleNamespace
from typing import NoReturn

from ascendsim.events import GapHit, Noted
from ascendsim.guest import places, this


class Unmodelled(BaseException):
    """A gap outside any simulated thread. Not an `Exception`, so that the target's handlers let it through."""

    def __init__(self, what: str, where: str | None) -> None:
        super().__init__(what)
        self.what, self.where = what, where


class OutsideThreadError(Exception):
    """Something waits in virtual time, and is no simulated thread."""


class WithheldError(OSError):
    """The simulation keeps the target from the real world.

    A real machine can lack a tool or a route too, so the target may cope. If it does not, that is our gap.
    """


def gap(what: str, where: str | None = None) -> NoReturn:
    """Connectors swallow exceptions, and would turn our gap into their failure. So the thread stops here."""
    where = where or places.here()
    if this.thread() is None:
        raise Unmodelled(what, where)
    this.emit(GapHit, this.spec.instance, where, places.scrub(what))
    this.halt()


def note(text: str) -> None:
    this.emit(Noted, text)


class Bundle(SimpleNamespace):
    """A stand-in that is only a few attributes. Having a class of ours lets a missing one be seen as our gap."""
