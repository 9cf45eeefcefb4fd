"""`attribute`: the factors behind a prediction."""
