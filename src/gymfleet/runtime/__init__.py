"""What pods and local runs both set up: their settings, requirements, display and status port."""
