"""One task a file: its batches, loss and evaluation."""
