"""The step from states to codes and back: atoms, normalisation, encoders and measures of fit."""
