"""What the Azure services share."""
