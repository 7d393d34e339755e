"""This module defines the report of `ascendsim calibrate`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FittedMetric:
    """A fitted metric has the benchmark's value, and the simulation's value before and after calibration."""

    measured: float
    estimated: float
    calibrated: float


@dataclass(frozen=True)
class FittedFigure:
    """A fitted figure is one number of the device profile, before and after calibration."""

    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class CalibrationReport:
    """A calibration report says how a device profile was changed to match a real benchmark."""

    version: int = 1
    scenario: str
    saved: str
    fitted_to: list[str]
    metrics: dict[str, FittedMetric]
    figures: dict[str, FittedFigure]
