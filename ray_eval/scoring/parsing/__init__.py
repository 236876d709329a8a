"""Reads the answer out of a reply, in three steps that never see the gold.

`turn` drops what is not the model's own answer. `find` gives the spans that the reply announces.
Then the module for the benchmark's kind of answer, such as `number` or `choice`, reads a span.

The time is linear in the reply: the patterns that scan all of it repeat nothing without a bound,
and all others see only a few spans of bounded length.
"""
