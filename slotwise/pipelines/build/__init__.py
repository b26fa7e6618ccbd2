"""Turning a checked pipeline into a flow, and running, drawing or deploying that flow."""
