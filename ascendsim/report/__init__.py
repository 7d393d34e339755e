"""This package defines the reports. Its folders fill them from events, compare them and write them out."""
