"""Questions about factors."""
