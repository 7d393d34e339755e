"""Each shim is a virtual version of a library that the target imports, and has that library's name."""
