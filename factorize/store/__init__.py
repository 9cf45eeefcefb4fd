"""The run folder and its index."""
