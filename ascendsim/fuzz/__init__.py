"""Explores workloads, faults and interleavings by seed, and makes each distinct failure a small scenario."""
