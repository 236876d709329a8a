"""From replies to predictions and scores."""
