"""`diff`: the factors that fine-tuning has changed."""
