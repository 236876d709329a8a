"""Bounds far above real use, so that a runaway input ends in a message and not in a full memory."""

JOB_CHARACTERS = 1_000_000
# Keys and values, once every YAML alias is spelled out.
JOB_VALUES = 100_000
JOB_DEPTH = 32
CELLS = 100_000
SAMPLES = 20_000_000
REPEATS = 1024
ROW_CHARACTERS = 20_000_000
REPLY_CHARACTERS = 10_000_000
