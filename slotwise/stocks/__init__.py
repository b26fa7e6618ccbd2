"""The public path of the price reader. The stock ETL itself is in slotwise.services.stocks."""
