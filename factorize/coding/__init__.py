"""Model, normalisation and dictionary joined: text to codes and back."""
