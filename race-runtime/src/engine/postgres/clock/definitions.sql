-- All the user's code in a database. Each row has what it is, the statements that define it again
-- in place, and what to add to them if they fail.

WITH relation AS (
    SELECT oid, relkind, format('%s `%s`', CASE relkind
               WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' ELSE 'table' END,
               oid::regclass) AS what, oid::regclass AS name
      FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't')

SELECT format('function `%s`', oid::regprocedure), pg_get_functiondef(oid), NULL
  FROM pg_proc
 WHERE oid >= 16384 AND prokind IN ('f', 'p') AND pronamespace <> 'race_clock'::regnamespace
   AND NOT pg_is_other_temp_schema(pronamespace)
   AND (prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
        OR proargdefaults IS NOT NULL)

UNION ALL
SELECT format('the default of `%s` in %s', attname, what),
       format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s',
              name, attname, pg_get_expr(adbin, adrelid)), NULL
  FROM pg_attrdef JOIN relation r ON r.oid = adrelid
  JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum AND attgenerated = ''

UNION ALL
SELECT format('domain `%s`', oid::regtype),
       format('ALTER DOMAIN %s SET DEFAULT %s', oid::regtype, pg_get_expr(typdefaultbin, 0)), NULL
  FROM pg_type WHERE oid >= 16384 AND typtype = 'd' AND typdefaultbin IS NOT NULL

-- Rows that passed a check when they were written may no longer pass it.
UNION ALL
SELECT format('check `%s`', conname),
       format('ALTER %1$s DROP CONSTRAINT %2$I; ALTER %1$s ADD CONSTRAINT %2$I %3$s',
              coalesce('TABLE ' || name, 'DOMAIN ' || contypid::regtype), conname,
              pg_get_constraintdef(c.oid)), ' NOT VALID'
  FROM pg_constraint c LEFT JOIN relation r ON r.oid = conrelid
 WHERE c.oid >= 16384 AND contype = 'c' AND coninhcount = 0 AND (contypid <> 0 OR r.oid <> 0)

-- A view is its rule.
UNION ALL
SELECT CASE rulename WHEN '_RETURN' THEN what ELSE format('rule `%s`', rulename) END,
       regexp_replace(pg_get_ruledef(w.oid), '^CREATE', 'CREATE OR REPLACE'), NULL
  FROM pg_rewrite w JOIN relation r ON r.oid = ev_class WHERE relkind <> 'm'

-- No statement changes a materialized view's query, and a new one would have other rows. So it is
-- given the query of a twin, which only a superuser may do. The twin must stand in no DROP's way.
UNION ALL
SELECT what,
       format($$CREATE MATERIALIZED VIEW race_clock.twin_%1$s AS %2$s WITH NO DATA;
                UPDATE pg_rewrite own SET ev_action = twin.ev_action FROM pg_rewrite twin
                 WHERE own.ev_class = %1$s AND twin.ev_class = 'race_clock.twin_%1$s'::regclass;
                UPDATE pg_class SET relhasrules = true WHERE oid = %1$s;
                DELETE FROM pg_depend USING pg_rewrite twin
                 WHERE classid = 'pg_rewrite'::regclass AND objid = twin.oid AND deptype = 'n'
                   AND twin.ev_class = 'race_clock.twin_%1$s'::regclass$$,
              oid, rtrim(pg_get_viewdef(oid), ';')), NULL
  FROM relation WHERE relkind = 'm'

-- A partition's copy of a trigger is made again with its parent's, and enabled as it was.
UNION ALL
SELECT format('trigger `%s` on %s', tgname, what),
       format('DROP TRIGGER %I ON %s; %s; %s', tgname, name, pg_get_triggerdef(t.oid),
              (SELECT string_agg(format('ALTER TABLE ONLY %s %s TRIGGER %I',
                          copy.tgrelid::regclass, CASE copy.tgenabled WHEN 'D' THEN 'DISABLE'
                          WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE REPLICA' END, t.tgname), ';')
                 FROM pg_trigger copy
                WHERE copy.tgname = t.tgname AND copy.tgenabled <> 'O' AND (copy.oid = t.oid
                      OR copy.tgrelid IN (SELECT relid FROM pg_partition_tree(t.tgrelid))))), NULL
  FROM pg_trigger t JOIN relation r ON r.oid = tgrelid WHERE NOT tgisinternal AND tgparentid = 0

UNION ALL
SELECT format('policy `%s` on %s', polname, what),
       concat(format('ALTER POLICY %I ON %s', polname, name),
              ' USING (' || pg_get_expr(polqual, polrelid) || ')',
              ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'), NULL
  FROM pg_policy JOIN relation r ON r.oid = polrelid
