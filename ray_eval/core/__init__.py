"""The records and interfaces that every other package shares."""

VERSION = "0.1.0"
# The version of the JSON and Parquet files in a store.
FORMAT = 1
