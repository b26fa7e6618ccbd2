"""The public paths of the price reader and the summary. The ETL itself is in slotwise.services.stocks."""
