"""Running a submitted file in a separate process, with time and memory limits."""
