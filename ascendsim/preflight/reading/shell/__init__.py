"""This package works out which commands a bash script would run, and with what. It runs none, and writes nothing."""
