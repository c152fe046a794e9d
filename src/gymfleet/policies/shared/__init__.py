"""A policy that is loaded once for each replica, and answers the rows of all runners in batches."""
