"""This package explores workloads, faults and interleavings by seed, and shrinks each distinct failure."""
