CREATE TABLE notes (id bigint AUTO_INCREMENT PRIMARY KEY, body text);
CREATE TABLE audit (note bigint, FOREIGN KEY (note) REFERENCES notes (id));
CREATE VIEW latest AS SELECT MAX(id) AS id FROM notes;

CREATE FUNCTION audited() RETURNS bigint READS SQL DATA
BEGIN
    DECLARE total bigint; -- DELIMITER ;;
    SELECT CASE WHEN ';;' <> '' THEN COUNT(*) END INTO total FROM audit;
    RETURN total;
END;

CREATE TRIGGER record AFTER INSERT ON notes FOR EACH ROW
BEGIN
    IF NEW.id > 0 THEN
        INSERT INTO audit VALUES (NEW.id);
    END IF;
END;

INSERT INTO notes (body) VALUES ('日本語 🦀; it''s\n\\.\n-- \t$$'), (NULL);
