"""`explain`: which tokens of a context make a factor fire."""
