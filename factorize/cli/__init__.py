"""Arguments, progress and the terminal."""
