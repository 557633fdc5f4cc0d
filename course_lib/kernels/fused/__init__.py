"""The layers rearranged for speed, in plain torch, for a CPU or a GPU.

Each function has the arguments and the result of the reference that ``layer_table.py`` lists it
under. On a CPU, the inner operations are dispatched in turn to the loops in ``cpu/layers``.
"""
