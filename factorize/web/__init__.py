"""The HTTP service and the explorer's routes."""
