"""A report as one HTML file, with no script and no link to anything outside it."""
