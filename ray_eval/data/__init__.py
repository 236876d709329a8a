"""Finding, fetching and reading data files."""
