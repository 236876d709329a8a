"""From per-sample scores to metrics with intervals."""
