"""In the source, since code that `ray job submit` uploads has no package metadata."""

VERSION = "0.1.0"
# Of the JSON and Parquet files in a store.
FORMAT = 1
