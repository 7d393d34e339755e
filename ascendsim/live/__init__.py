"""This package is `ascendsim serve`, which lets real clients call a simulated cluster. See docs/programs.md."""
