"""Platt scaling is in the core, since a service recalibrates with no training library."""

from wardcast.calibration import calibrated, fit_platt

__all__ = ["calibrated", "fit_platt"]
