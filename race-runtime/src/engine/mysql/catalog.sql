-- The facts that `Catalog::add` takes. A table's id is a checksum of its name.
SELECT 'name', CRC32(LOWER(TABLE_NAME)), TABLE_NAME
  FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE();
SELECT 'hides reads', CRC32(LOWER(TABLE_NAME)), ''
  FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND ENGINE <> 'InnoDB';
SELECT IF(TABLE_SCHEMA = DATABASE(), 'part', 'hides reads'), CRC32(LOWER(VIEW_NAME)),
       CRC32(LOWER(TABLE_NAME))
  FROM information_schema.VIEW_TABLE_USAGE WHERE VIEW_SCHEMA = DATABASE();
SELECT 'hides reads', CRC32(LOWER(TABLE_NAME)), ''
  FROM information_schema.VIEW_ROUTINE_USAGE WHERE TABLE_SCHEMA = DATABASE();
-- A view may lock, and its text is shown only to some users.
SELECT 'hides reads', CRC32(LOWER(TABLE_NAME)), ''
  FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE()
   AND (VIEW_DEFINITION = '' OR LOWER(VIEW_DEFINITION) REGEXP 'for update|for share|lock|uuid_short');
SELECT 'hides writes', CRC32(LOWER(EVENT_OBJECT_TABLE)), ''
  FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE();
SELECT 'refers to', CRC32(LOWER(TABLE_NAME)), CRC32(LOWER(REFERENCED_TABLE_NAME))
  FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE();
-- A foreign key may refer to columns that are not unique.
SELECT 'entangled', CRC32(LOWER(REFERENCED_TABLE_NAME)), REFERENCED_COLUMN_NAME
  FROM information_schema.KEY_COLUMN_USAGE
 WHERE TABLE_SCHEMA = DATABASE() AND REFERENCED_TABLE_NAME IS NOT NULL;
SELECT 'key part', CRC32(LOWER(TABLE_NAME)),
       CONCAT(IF(INDEX_NAME = 'PRIMARY', '0', CONCAT('1', HEX(INDEX_NAME))), ' ', COLUMN_NAME)
  FROM information_schema.STATISTICS
 WHERE TABLE_SCHEMA = DATABASE() AND NON_UNIQUE = 0 AND COLUMN_NAME IS NOT NULL;
SELECT 'derived keys', CRC32(LOWER(TABLE_NAME)), '' FROM information_schema.STATISTICS
 WHERE TABLE_SCHEMA = DATABASE() AND (COLUMN_NAME IS NULL OR NON_UNIQUE = 0 AND SUB_PART > 0);
SELECT 'derived keys', CRC32(LOWER(TABLE_NAME)), '' FROM information_schema.COLUMNS
 WHERE TABLE_SCHEMA = DATABASE()
   AND (GENERATION_EXPRESSION <> '' OR EXTRA LIKE '%INVISIBLE%' OR EXTRA LIKE '%on update%');
SELECT IF(DATA_TYPE LIKE '%char', 'text column', 'number column'), CRC32(LOWER(TABLE_NAME)),
       CONCAT(ORDINAL_POSITION - 1, ' ', COLUMN_NAME)
  FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()
   AND (DATA_TYPE REGEXP '^(tiny|small|medium|big)?int$' OR DATA_TYPE LIKE '%char'
        AND COLLATION_NAME REGEXP '_bin$|^utf8mb[34]_(0900_a[is]|uca1400_a[is]|general|unicode)_c[is]$');
SELECT 'entangled', CRC32(LOWER(TABLE_NAME)), '(a time or a count)'
  FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()
   AND (EXTRA LIKE '%DEFAULT_GENERATED%' OR COLUMN_DEFAULT LIKE '%(%)%'
        OR EXTRA LIKE '%auto_increment%' AND COLUMN_KEY <> 'PRI');
-- MariaDB's sequences and histories of rows are reached in ways that no fact here tells.
SELECT 'opaque', 0, '' FROM information_schema.TABLES
 WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE IN ('SEQUENCE', 'SYSTEM VERSIONED');
SELECT 'function', 0, ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE();
SELECT 'level', 0, ROUTINE_DEFINITION FROM information_schema.ROUTINES
 WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_DEFINITION IS NOT NULL
