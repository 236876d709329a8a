"""Benchmarks that users define: rows, a template for the prompt, and a scorer."""
