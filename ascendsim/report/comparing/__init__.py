"""This package compares two reports."""
