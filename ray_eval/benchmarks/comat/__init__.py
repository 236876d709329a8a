"""The maths benchmarks of CoMAT (Leang, Gema and Cohen, arXiv 2410.10336)."""
