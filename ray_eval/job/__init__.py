"""From a job file to a plan."""
