"""Changes to a problem that all models share: few-shot examples, and COFT's highlighting."""
