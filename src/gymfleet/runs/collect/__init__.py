"""One `collect`: its plan, its run, and its report."""
