"""This package measures the bubble of a simulated run or a real profile, and calibrates against a real run."""
