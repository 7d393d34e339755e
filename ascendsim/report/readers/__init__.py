"""Each module of this package reads the events of a run into one part of its report."""
