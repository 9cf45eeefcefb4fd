"""Dictionary learning on arrays. It knows nothing of models or runs."""
