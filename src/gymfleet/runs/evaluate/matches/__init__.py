"""An evaluation with `seats`, in which the policies play each other."""
