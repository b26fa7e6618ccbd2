"""`slotwise import adf`: cutting a pipeline at its ForEach loops, so that slotwise deals their items out."""
