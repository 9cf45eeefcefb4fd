"""Turning states into codes and back: atoms, normalisation, encoders and measures of fit."""
