"""`neighbors`: the factors and words that are near a factor."""
