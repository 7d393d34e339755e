"""A run's result is its findings, its gaps, and the verdict that follows from them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from traceback import format_exception
from typing import Any, ClassVar, Literal, Self, dataclass_transform

from ascendsim.events import SECOND, Topic

Verdict = Literal["pass", "fail", "refused", "unsupported"]
Severity = Literal["error", "warning"]
Level = Literal["check", "cause", "file", "line"]
Identity = tuple[str | None, ...]

ASK_FOR_A_REPORT = "This is a bug in ascendsim. Please report it, with this traceback and the command that you ran."
_NUMBER = re.compile(r"\b0x[\da-f]+\b|\b[\da-f]*\d[\da-f]*\b|\d+")


def without_numbers(text: str) -> str:
    """Return the first line of a text, without what differs from run to run."""
    return _NUMBER.sub("#", text.partition("\n")[0])


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Details:
    """Details hold the facts of one kind of finding. Programs read these, and only people read the message.

    A subclass names its check, its code, and the fields that tell two causes apart. Codes and fields are released.
    """

    check: ClassVar[str]
    code: ClassVar[str]
    cause_fields: ClassVar[tuple[str, ...]]
    family: ClassVar[str] = ""  # Findings with different codes can have one cause, if their codes share a family.
    by_code: ClassVar[dict[str, type["Details"]]] = {}

    def __init_subclass__(cls, check: str = "", code: str = "", cause: tuple[str, ...] = ()) -> None:
        cls.check, cls.code, cls.cause_fields = check, code, cause
        Details.by_code[code] = cls
        dataclass(frozen=True)(cls)

    def describe(self) -> str:
        """Return the finding's message."""
        raise NotImplementedError

    @classmethod
    def identity(cls, level: Level, values: Mapping[str, Any], instance: str | None, where: str | None) -> Identity:
        """Return the identity of a finding whose details have these values. `Finding.identity` explains the levels."""
        if level == "check":
            return (cls.check,)
        facts = [without_numbers(str(values.get(name) or "")) for name in cls.cause_fields]
        if level == "file":
            return cls.code, *facts, instance, (where or "").partition(":")[0]
        cause = (cls.family or cls.code, *facts)
        return (*cause, where) if level == "line" else cause


class Raised(Details):
    """The target raised an exception. `error` is the exception's type and text."""

    family = "exception"  # It is the same exception, whether it comes before or after the instance is ready.

    error: str
    errno: int | None = None
    topic: Topic | None = None


@dataclass(frozen=True)
class Moment:
    """A moment is one event in the story of a finding."""

    time_s: float
    instance: str
    what: str
    where: str | None  # This line of the target has done it.
    process: str | None = None
    function: str | None = None
    callers: tuple[str, ...] = ()
    queued_by: tuple[str, ...] = ()  # These lines have given the thread this job.


@dataclass(frozen=True)
class Finding:
    """A finding is one thing that a check has found wrong with the target, or with the deployment."""

    check: str
    severity: Severity
    instance: str | None
    time_s: float
    message: str
    where: str | None  # This is a file and a line of the target.
    stack: tuple[str, ...]  # These are the target's frames, the outermost first.
    refusal: bool  # The target rejects the configuration on purpose.
    code: str
    details: Details
    follows_from: str | None = field(default=None, kw_only=True)  # It only follows from the crash of this instance.
    # The findings of one run that have one cause share this number. The first of them is nearest to that cause.
    cause: int | None = field(default=None, kw_only=True)
    story: tuple[Moment, ...] = field(default=(), kw_only=True)
    sources: dict[str, str] = field(default_factory=dict, kw_only=True, compare=False)  # by each line that it names
    functions: dict[str, str] = field(default_factory=dict, kw_only=True, compare=False)  # by those of its stack too

    @classmethod
    def at(
        cls,
        time_ns: int,
        instance: str | None,
        details: Details,
        where: str | None = None,
        stack: tuple[str, ...] = (),
        *,
        severity: Severity = "error",
        refusal: bool = False,
    ) -> Self:
        """Return the finding that has these details."""
        time_s, message = time_ns / SECOND, details.describe()
        return cls(details.check, severity, instance, time_s, message, where, stack, refusal, details.code, details)

    def identity(self, level: Level) -> Identity:
        """Return a value that is equal for two findings if they count as the same one.

        - `check`: the same check reports both.
        - `cause`: their codes are of one family, and their facts differ only in numbers. This outlasts a moved file.
        - `file`: they have one cause and one code, in the same instance and file. This outlasts an edit of that file.
        - `line`: they have one cause, at the same line. This suits several runs of one target.
        """
        return self.details.identity(level, vars(self.details), self.instance, self.where)


@dataclass(frozen=True)
class Gap:
    """A gap is something that the run needed and ascendsim does not model, or that the user's input lacks."""

    what: str
    instance: str | None = None
    where: str | None = None
    traceback: str | None = None  # This is set if ascendsim itself has crashed.
    remedy: str | None = None  # This is set if the user can close the gap, and says how.

    @classmethod
    def of_crash(cls, error: BaseException) -> Self:
        what = f"this case. ascendsim itself failed with {type(error).__name__}: {error}"
        return cls(what, traceback="".join(format_exception(error)))

    @property
    def statement(self) -> str:
        return f"ascendsim could not judge {self.what}" if self.remedy else f"ascendsim does not model {self.what}"

    @property
    def meaning(self) -> str:
        if self.remedy:
            return self.remedy
        if self.traceback:
            return f"{self.traceback.rstrip()}\n{ASK_FOR_A_REPORT}"
        return "This is a gap in ascendsim, and says nothing about the target."


def verdict_of(findings: list[Finding], gaps: list[Gap]) -> Verdict:
    """Return the verdict. A run stops at its first gap, so the findings from before the gap still count."""
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        return "refused" if all(finding.refusal for finding in errors) else "fail"
    return "unsupported" if gaps else "pass"


def by_cause(findings: Sequence[Finding]) -> list[tuple[Finding, list[Finding]]]:
    """Return each cause among the findings of one run, with the findings that stand under it."""
    groups: dict[int, list[Finding]] = {}
    for index, finding in enumerate(findings):
        groups.setdefault(finding.cause or -index, []).append(finding)
    return [(cause, effects) for cause, *effects in groups.values()]
