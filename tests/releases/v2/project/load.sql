INSERT INTO events VALUES ('first', :day);
SELECT count(*) FROM read_csv('gate.csv');
INSERT INTO events VALUES ('second', :day);
