"""The answer of `relate` in the terminal, on a page, in a plot and in a CSV."""
