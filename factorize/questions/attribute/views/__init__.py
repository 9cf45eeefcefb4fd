"""The answers of `attribute` in the terminal, on a page and as a graph."""
