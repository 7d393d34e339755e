"""This package finds the launch commands in scripts, pages and manifests. It runs none of them."""
