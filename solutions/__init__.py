"""The one source of each problem set: statements, solutions and known mistakes."""
