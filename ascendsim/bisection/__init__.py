"""Bisection finds the commit or the release with which a finding came, or went."""
