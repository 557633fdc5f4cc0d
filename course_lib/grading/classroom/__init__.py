"""Grading a class: ``course grade``. Students' code runs in a sandbox, and is scored outside it."""
