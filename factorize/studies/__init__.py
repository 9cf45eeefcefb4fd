"""Questions about a model, each tied to a run's factors where there is one."""
