"""Fleets and samplers, and the runners that work for them on worker pods."""
