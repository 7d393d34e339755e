"""This module defines the report of `ascendsim calibrate`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FittedMetric:
    measured: float
    estimated: float
    calibrated: float


@dataclass(frozen=True)
class FittedFigure:
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class CalibrationReport:
    version: int = 1
    scenario: str
    saved: str
    fitted_to: list[str]
    metrics: dict[str, FittedMetric]
    figures: dict[str, FittedFigure]
