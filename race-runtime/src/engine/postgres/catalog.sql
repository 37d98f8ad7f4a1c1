-- The facts that `Catalog::add` takes. The trees of views, defaults and checks name functions by oid.
WITH
own AS (SELECT oid, relname, relkind, relrowsecurity FROM pg_class
         WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')),
-- What may do more than compute a value. The clock's functions only read the time.
impure AS (SELECT p.oid, proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
            WHERE (provolatile = 'v' OR proname ~ '^pg_|_to_xml|^txid_'
                   OR p.oid >= 16384 AND (prokind = 'a' OR lanname NOT IN ('c', 'internal')))
              AND NOT (lanname IN ('c', 'internal')
                       AND proname ~ '^(random|(gen_random_)?uuid.*|clock_timestamp|pg_sleep)$')
              AND pronamespace IS DISTINCT FROM to_regnamespace('race_clock')),
tree (relation, is_read, code) AS (
    SELECT ev_class, true, ev_action::text FROM pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT adrelid, false, adbin::text FROM pg_attrdef
    UNION ALL SELECT conrelid, false, conbin::text FROM pg_constraint WHERE oid >= 16384
    UNION ALL SELECT 0, false, typdefaultbin::text FROM pg_type WHERE oid >= 16384),
call AS (SELECT relation, is_read, proname
           FROM tree, regexp_matches(code, ':(?:funcid|aggfnoid|winfnoid) (\d+) ', 'g') m
           JOIN impure ON impure.oid = m[1]::oid),
sequence (relation, id) AS (
    SELECT adrelid, refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid
      JOIN own ON own.oid = refobjid WHERE relkind = 'S'
    UNION SELECT refobjid, objid FROM pg_depend JOIN own ON own.oid = objid
     WHERE relkind = 'S' AND deptype = 'i')
SELECT 'name', oid, relname::text FROM own
UNION ALL SELECT DISTINCT 'part', ev_class, refobjid::text FROM pg_rewrite r
    JOIN pg_depend ON objid = r.oid AND refclassid = 'pg_class'::regclass
   WHERE r.oid >= 16384 AND refobjid <> ev_class
UNION ALL SELECT 'part', inhparent, inhrelid::text FROM pg_inherits
UNION ALL SELECT 'part', inhrelid, inhparent::text FROM pg_inherits
UNION ALL SELECT 'refers to', conrelid, confrelid::text FROM pg_constraint WHERE contype = 'f'
UNION ALL SELECT 'sequence', relation, id::text FROM sequence
UNION ALL SELECT 'hides reads', oid, '' FROM own WHERE relrowsecurity OR relkind IN ('f', 'S')
UNION ALL SELECT 'hides reads', relation, '' FROM call WHERE is_read
-- A view of the server's own tables has no dependency on them.
UNION ALL SELECT 'hides reads', relation, '' FROM tree
   WHERE is_read AND code ~ ':hasForUpdate true|:relid ([1-9]\d{0,3}|1[0-5]\d{3}) '
UNION ALL SELECT 'hides writes', relation, '' FROM call
   WHERE proname <> 'nextval' OR relation NOT IN (SELECT relation FROM sequence)
UNION ALL SELECT 'hides writes', tgrelid, '' FROM pg_trigger WHERE NOT tgisinternal OR tgdeferrable
UNION ALL SELECT 'hides writes', ev_class, '' FROM pg_rewrite WHERE oid >= 16384 AND ev_type <> '1'
UNION ALL SELECT CASE attcollation WHEN 0 THEN 'number column' ELSE 'text column' END, indrelid, concat(
           (SELECT count(*) FROM pg_attribute WHERE attrelid = indrelid AND NOT attisdropped
               AND attnum BETWEEN 1 AND part.attnum - 1), ' ', attname)
    FROM pg_index JOIN pg_attribute part ON attrelid = indrelid AND attnum = ANY (indkey)
   WHERE indrelid >= 16384 AND indisunique
     AND atttypid = ANY ('{int2,int4,int8,uuid,text,varchar}'::regtype[])
     AND attcollation NOT IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic)
UNION ALL SELECT 'key part', indrelid,
           concat(CASE WHEN indisprimary THEN '0' ELSE '1' || md5(relname) END, ' ', attname)
    FROM pg_index JOIN pg_class ON oid = indexrelid
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
   WHERE indrelid >= 16384 AND indisunique
UNION ALL SELECT 'derived keys', attrelid, '' FROM pg_attribute
   WHERE attrelid >= 16384 AND attgenerated <> ''
UNION ALL SELECT 'derived keys', indrelid, '' FROM pg_index
   WHERE indrelid >= 16384 AND (indisunique OR indisexclusion)
     AND (indexprs IS NOT NULL OR indpred IS NOT NULL OR NOT indisvalid
          OR indcollation::oid[] && ARRAY(SELECT oid FROM pg_collation WHERE NOT collisdeterministic))
UNION ALL SELECT 'entangled', indrelid, attname FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
   WHERE indrelid >= 16384 AND indisexclusion
UNION ALL SELECT 'entangled', adrelid, '(a time)' FROM pg_attrdef
   WHERE pg_get_expr(adbin, adrelid) ~* 'now|time|uuidv7'
UNION ALL SELECT DISTINCT 'function', 0::oid, proname::text FROM impure
UNION ALL SELECT 'opaque', 0, '' WHERE EXISTS (SELECT FROM call WHERE relation = 0)
    OR EXISTS (SELECT FROM pg_operator o JOIN impure ON impure.oid = oprcode WHERE o.oid >= 16384)
    OR EXISTS (SELECT FROM pg_cast c JOIN impure ON impure.oid = castfunc WHERE c.oid >= 16384)
UNION ALL SELECT 'level', 0, prosrc FROM pg_proc WHERE oid >= 16384 AND prosrc ~* 'isolation'
     AND pronamespace IS DISTINCT FROM to_regnamespace('race_clock')
