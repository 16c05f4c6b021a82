"""Accesses remote datasets and runs through fsspec, in a process that the C++ code starts."""
