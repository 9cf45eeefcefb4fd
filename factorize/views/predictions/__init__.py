"""Attributions, circuits, generations and differences of models: in the terminal, and as pages."""
