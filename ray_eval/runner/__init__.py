"""Takes a job from its file to its metrics. `run.py` holds the whole flow."""
