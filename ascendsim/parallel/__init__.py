"""This package spreads runs over this machine's cores, or over a Ray cluster.

Where a run is made changes nothing in it.
"""
