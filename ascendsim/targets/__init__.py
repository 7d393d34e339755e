"""This package finds, fetches and caches targets and the runtimes that they run in."""
