"""What is done to a problem's documents before any model sees them."""
