"""The commands that look a run up: `info`, `factors`, `show`, `top` and `plot`."""
