"""Each kind of answer that several benchmarks have: how it is read, parsed and scored."""
