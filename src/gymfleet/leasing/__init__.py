"""Gets simulators from a job's workers, and gives them back."""
