"""What a run knows of each factor: its contexts, top words, family, label and descriptions."""
