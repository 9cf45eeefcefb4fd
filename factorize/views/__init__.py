"""Figures and terminal renderings of results."""
