INSERT INTO events VALUES ('first', :name);
SELECT count(*) FROM read_csv('gate-' || :name || '.csv');
INSERT INTO events VALUES ('second', :name);
