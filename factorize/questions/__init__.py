"""The questions that can be asked of a run. Each has a folder with its request, its computation and its views."""
