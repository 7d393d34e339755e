"""The report, the tables that fill it, and the ways to write it out."""
