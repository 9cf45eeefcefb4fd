"""`steer`: what a change to a factor does to the model's output."""
