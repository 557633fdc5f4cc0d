"""Recipes, their runs, and the records of those runs."""
