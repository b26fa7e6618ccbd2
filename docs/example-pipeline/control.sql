-- A control table with made-up rows.
CREATE TABLE IF NOT EXISTS tables AS
SELECT *
FROM (
    VALUES
        ('orders', TIMESTAMP '2026-01-30 23:10:00', true),
        ('customers', TIMESTAMP '2026-01-29 08:00:00', true),
        ('archive', TIMESTAMP '2020-01-01 00:00:00', false)
) AS t (name, watermark, enabled);
