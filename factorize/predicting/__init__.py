"""Which factors a prediction rests on, and what fine-tuning has changed."""
