"""Solvers of the non-negative lasso. They work on arrays, and know nothing of models or runs."""
