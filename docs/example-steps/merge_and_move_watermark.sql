-- A real script would first merge the copied rows into IDENTIFIER(:table), in the same transaction.
UPDATE tables SET watermark = :until AT TIME ZONE 'UTC' WHERE name = :table;
