"""One pytest selects the tests and writes the output. Others run the tests, each in a simulation of its own."""
