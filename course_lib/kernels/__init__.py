"""Tuned implementations of the library's operations, selected by :mod:`.dispatch`."""
