"""`study`: five studies of a model's geometry and attention."""
