"""This package reads compose files and Kubernetes manifests into the commands that their containers would run."""
