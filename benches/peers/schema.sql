CREATE TABLE tally (id int PRIMARY KEY, total int NOT NULL);
CREATE TABLE rota (id int PRIMARY KEY, is_on bool NOT NULL);
CREATE TABLE orders (id int PRIMARY KEY, total int);
INSERT INTO tally VALUES (1, 0);
INSERT INTO rota VALUES (0, true), (1, true);
INSERT INTO orders VALUES (0, 0), (1, 0);

CREATE VIEW tally_view AS TABLE tally;
CREATE FUNCTION store(value int) RETURNS void LANGUAGE sql AS 'UPDATE tally SET total = value';
CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM store(NEW.total); RETURN NEW; END';
CREATE TRIGGER pass_on AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION pass_on();
