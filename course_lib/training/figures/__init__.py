"""The figures of each task. A task imports its module on first use, as plotting loads slowly."""
