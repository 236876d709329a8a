"""From per-sample scores to metrics with intervals, comparisons and a gate's verdict."""
