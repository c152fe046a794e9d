"""The commands that a job's head, watcher and driver pods run."""
