"""`checkpoints` and `watchSeconds`: each checkpoint is a further named policy of the evaluation."""
