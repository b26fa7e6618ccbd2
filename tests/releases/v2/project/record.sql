INSERT INTO events VALUES ('recorded', :day);
