"""This package reads scenarios, and works out the cluster and the workload that one describes."""
