"""Measurements and simulations, each run as `python -m perf.<name>`."""
