"""Where the time goes: the bubble of a simulated run or of a real profile, and calibration against a real run."""
