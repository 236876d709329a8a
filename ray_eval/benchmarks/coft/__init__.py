"""The benchmarks of COFT (Lv et al., arXiv 2410.15116)."""

# The paper names no limit. This leaves room for a note on each document, or for reasoning.
MAX_TOKENS = 1024
