"""Load Hugging Face models, tokenize text for them, and read or change their states."""
