"""Hugging Face models: text to tokens, tokens to states."""
