"""`probe`: the factor that best predicts a user's label."""
