//! What the programs that test reduction are made of on MySQL.

pub const SCHEMA: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, n int); INSERT INTO parent VALUES (1, 0), (2, 0);
    CREATE TABLE child (id int, n int, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
    INSERT INTO child VALUES (1, 0);
    CREATE TABLE other (id int UNIQUE, n int); INSERT INTO other VALUES (1, 0);
    CREATE TABLE keyed (id int PRIMARY KEY, n int); INSERT INTO keyed VALUES (1, 0), (5, 0);
    CREATE TABLE numbered (id int AUTO_INCREMENT PRIMARY KEY, n int);
    CREATE TABLE inbox (n int); CREATE VIEW seen AS SELECT * FROM other;
    CREATE FUNCTION peek() RETURNS int READS SQL DATA RETURN (SELECT sum(n) FROM parent)";

pub const EXTRAS: &[&str] = &[
    "CREATE TRIGGER t AFTER INSERT ON inbox FOR EACH ROW UPDATE other SET n = n * 3 + NEW.n",
    "CREATE INDEX by_n ON keyed (n)",
    "CREATE UNIQUE INDEX by_n ON numbered (n)",
];

/// `#` is the actor's number.
pub const STATEMENTS: &[&str] = &[
    "SELECT sum(n) FROM parent",
    "SELECT sum(n) FROM seen",
    "SELECT count(*) FROM child",
    "SELECT n FROM other WHERE FALSE",
    "SELECT peek()",
    "SELECT n FROM parent WHERE id = 1 FOR UPDATE",
    "SELECT id FROM parent ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED",
    "SELECT n FROM other FOR SHARE NOWAIT",
    "UPDATE parent SET n = n * 3 + # WHERE id = 1",
    "UPDATE parent SET n = n * 3 + # WHERE id = 2",
    "UPDATE seen SET n = n * 3 + #",
    "UPDATE child SET n = (SELECT sum(n) FROM other) + #",
    "INSERT INTO child VALUES (2, #)",
    "INSERT IGNORE INTO other VALUES (2, #)",
    "INSERT INTO inbox VALUES (#)",
    "INSERT INTO numbered (n) VALUES (#)",
    "DELETE FROM parent WHERE id = 2",
    "DELETE FROM parent WHERE id = 1",
    "SELECT GET_LOCK('two', 0)",
    "SELECT GET_LOCK('TWO', 0)",
    "SELECT RELEASE_LOCK('two')",
];

pub const BEGINS: &[&str] = &[
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN",
    "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN",
];
pub const LOCK: &str = "SELECT GET_LOCK('key#', 60)";
pub const UNLOCK: &str = "SELECT RELEASE_LOCK('key#')";
pub const DEADLOCK: &str = "40001";
