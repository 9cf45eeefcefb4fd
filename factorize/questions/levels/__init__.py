"""`levels`: how much context each factor needs."""
