"""From a job to the work that is still to be done."""
