"""The compiled loops of the CPU solver."""
