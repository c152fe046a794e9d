"""The RolloutJob: one model behind the CRD, the field reference and local validation."""
