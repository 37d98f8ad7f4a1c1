CREATE TABLE notes (id bigserial PRIMARY KEY, body text);
CREATE TABLE audit (note bigint REFERENCES notes);
CREATE VIEW latest AS SELECT max(id) AS id FROM notes;

CREATE FUNCTION audited() RETURNS bigint LANGUAGE sql
BEGIN ATOMIC
    SELECT CASE WHEN true THEN count(*) END FROM audit;
END;

CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit VALUES (NEW.id); -- COPY audit FROM stdin;
    RETURN NEW;
END $$;
CREATE TRIGGER record AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION record();

INSERT INTO notes (body) VALUES (E'日本語 🦀; it''s\n\\.\n-- \t$$'), (NULL);
