-- The twins of the functions that read the time. Names in braces are filled in by install.rs.
--
-- A twin adds the offset that held at the moment that the server's own function gives. So now()
-- stays put in a transaction, as it does natively.
--
-- A transaction's snapshot has every row of `offsets` from before its start, and may lack later
-- ones. The last two are in sequences too, which no snapshot hides.
--
-- Nothing here writes or sets anything, or depends on the caller's role or search path.

CREATE SCHEMA race_clock;

CREATE TABLE race_clock.offsets (since int8 NOT NULL, micros int8 NOT NULL);
CREATE SEQUENCE race_clock.latest_since MINVALUE 0;
CREATE SEQUENCE race_clock.previous_since MINVALUE 0;
CREATE SEQUENCE race_clock.latest_micros MINVALUE -9223372036854775808 START 0;
CREATE SEQUENCE race_clock.previous_micros MINVALUE -9223372036854775808 START 0;

CREATE FUNCTION race_clock.micros(timestamptz) RETURNS int8 STABLE
RETURN (extract(epoch FROM $1) * 1000000)::int8;

CREATE FUNCTION race_clock.span(micros int8) RETURNS interval IMMUTABLE
RETURN micros * interval '1 microsecond';

CREATE FUNCTION race_clock.value_of(regclass) RETURNS int8
RETURN coalesce(pg_sequence_last_value($1), 0);

CREATE FUNCTION race_clock.moved(moment timestamptz) RETURNS timestamptz
STABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN moment + race_clock.span(coalesce(
        (SELECT o.micros FROM race_clock.offsets o
          WHERE o.since <= race_clock.micros(moment) ORDER BY o.since DESC LIMIT 1), 0));
END $$;

CREATE FUNCTION race_clock.latest() RETURNS interval
RETURN race_clock.span(race_clock.value_of('race_clock.latest_micros'));

CREATE FUNCTION race_clock.now() RETURNS timestamptz STABLE
RETURN race_clock.moved(now());

CREATE FUNCTION race_clock.transaction_timestamp() RETURNS timestamptz STABLE
RETURN race_clock.now();

CREATE FUNCTION race_clock.clock_timestamp() RETURNS timestamptz
RETURN clock_timestamp() + race_clock.latest();

CREATE FUNCTION race_clock.statement_timestamp() RETURNS timestamptz
STABLE LANGUAGE plpgsql AS $$
DECLARE
    moment pg_catalog.timestamptz := pg_catalog.statement_timestamp();
    latest pg_catalog.int8 := race_clock.value_of('race_clock.latest_micros');
    previous pg_catalog.int8 := race_clock.value_of('race_clock.previous_micros');
BEGIN
    IF race_clock.micros(moment) >= race_clock.value_of('race_clock.latest_since') THEN
        RETURN moment + race_clock.span(latest);
    ELSIF race_clock.micros(moment) >= race_clock.value_of('race_clock.previous_since') THEN
        RETURN moment + race_clock.span(previous);
    ELSIF pg_catalog.current_setting('transaction_isolation') LIKE 'read%' THEN
        RETURN race_clock.moved(moment);
    END IF;
    RAISE 'SQL''s time cannot follow the `Clock`: it moved twice during a statement that reads '
          'statement_timestamp() under a transaction''s snapshot'
          USING HINT = 'Move the `Clock` once while the statement waits.';
END $$;

CREATE FUNCTION race_clock.current_timestamp() RETURNS timestamptz STABLE
RETURN race_clock.now();

CREATE FUNCTION race_clock.localtimestamp() RETURNS timestamp STABLE
RETURN race_clock.now()::timestamp;

CREATE FUNCTION race_clock.current_date() RETURNS date STABLE
RETURN race_clock.now()::date;

CREATE FUNCTION race_clock.current_time() RETURNS timetz STABLE
RETURN race_clock.now()::timetz;

CREATE FUNCTION race_clock.localtime() RETURNS time STABLE
RETURN race_clock.now()::time;

CREATE FUNCTION race_clock.timeofday() RETURNS text
RETURN to_char(race_clock.clock_timestamp(), 'Dy Mon DD HH24:MI:SS.US YYYY TZ');

CREATE FUNCTION race_clock.pg_sleep_until(timestamptz) RETURNS void
STRICT LANGUAGE sql AS 'SELECT pg_catalog.pg_sleep_until($1 - race_clock.latest())';

CREATE FUNCTION race_clock.age(timestamptz) RETURNS interval STABLE
RETURN age(race_clock.current_date()::timestamptz, $1);

CREATE FUNCTION race_clock.age(timestamp) RETURNS interval STABLE
RETURN age(race_clock.current_date()::timestamp, $1);

-- These read no time, but a call's text does not show which age() it means.
CREATE FUNCTION race_clock.age(xid) RETURNS int4
STABLE LANGUAGE sql AS 'SELECT pg_catalog.age($1)';

CREATE FUNCTION race_clock.age(timestamptz, timestamptz) RETURNS interval IMMUTABLE
RETURN age($1, $2);

CREATE FUNCTION race_clock.age(timestamp, timestamp) RETURNS interval IMMUTABLE
RETURN age($1, $2);

-- A date or time constant, with its words such as 'now' and 'today' as numbers.
CREATE FUNCTION race_clock.spell(words text) RETURNS text STABLE
RETURN regexp_replace(regexp_replace(regexp_replace(regexp_replace(words,
    '\mnow\M', to_char(race_clock.now(), 'YYYY-MM-DD HH24:MI:SS.USTZH:TZM'), 'gi'),
    '\mtoday\M', to_char(race_clock.localtimestamp(), 'YYYY-MM-DD'), 'gi'),
    '\mtomorrow\M', to_char(race_clock.localtimestamp() + interval '1 day', 'YYYY-MM-DD'), 'gi'),
    '\myesterday\M', to_char(race_clock.localtimestamp() - interval '1 day', 'YYYY-MM-DD'), 'gi');

-- Does for a statement that PL/pgSQL has put together what rewrite.rs does for a client's.
CREATE FUNCTION race_clock.dynamic(code text) RETURNS text
STABLE STRICT LANGUAGE plpgsql AS $body$
DECLARE
    done text := '';
    token text;
    word text;
    previous text := '';
    quote text;
    digits text;
    prefix text;
BEGIN
    IF code !~* $$\m({functions}|{keywords}|{words})\M$$ THEN
        RETURN code;
    END IF;
    WHILE code <> '' LOOP
        token := substring(code FROM $$(?x) ^(?: \s+ | --[^\n]* | /\*(?:[^*]|\*+[^*/])*\*+/
            | [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | "(?:[^"]|"")*"
            | \$(?:[[:alpha:]_]\w*)?\$ | \w[\w$]* | . )$$);
        quote := substring(token FROM $$^(?:\$\w*\$|')$$);
        IF quote LIKE '$%' THEN
            token := left(code, strpos(substr(code, length(quote) + 1), quote)
                                + 2 * length(quote) - 1);
        END IF;
        code := substr(code, length(token) + 1);
        word := CASE WHEN token LIKE '"%' THEN btrim(token, '"') ELSE lower(token) END;

        IF token ~ $$^(\s|--|/\*)$$ THEN
            word := previous;
        ELSIF previous = '.' THEN
            NULL;
        ELSIF quote IS NOT NULL AND previous IN ('as', 'do') THEN
            token := left(substr(token, length(quote) + 1), -length(quote));
            token := race_clock.dynamic(replace(token, quote || quote, quote));
            token := quote || replace(token, quote, quote || quote) || quote;
        ELSIF word = 'pg_catalog' AND code ~* $$^\s*\.\s*"?({functions})"?\s*\($$ THEN
            token := ' race_clock';
        ELSIF word ~ '^({functions})$' AND code ~ $$^\s*\($$
              AND previous !~* '^({before_names})$' THEN
            token := ' race_clock.' || token;
        ELSIF token ~* '^({keywords})$' AND previous <> 'as' THEN
            token := 'race_clock.' || word || '()';
            digits := substring(code FROM $$^\s*\(\s*\d+\s*\)$$);
            IF digits IS NOT NULL THEN
                code := substr(code, length(digits) + 1);
                token := format('CAST(%s AS %s%s)', token, CASE word {keyword_types} END, digits);
            END IF;
        ELSIF token ~* $$^(e?'|\$).*\m({words})\M$$ THEN
            prefix := substring(done FROM $$(?ix) \m( (?:{types}) (?:\s*\(\d\))?
                                                      (?:\s+with(?:out)?\s+time\s+zone)? )\s*\Z$$);
            IF prefix IS NOT NULL THEN
                done := left(rtrim(done, E' \t\r\n'), -length(prefix));
                token := format(' CAST(race_clock.spell(%s) || %L AS %s)', token, '', prefix);
            ELSIF code ~* $$^\s*(::\s*text\s*\)?\s*)?(::|as\s)\s*(pg_catalog\.)?({types})\M$$ THEN
                token := format('(race_clock.spell(%s) || %L)', token, '');
            ELSIF token ~* $$^'\s*({words})\s*'$$ AND code !~ $$^\s*::$$
                  AND (done ~* $$([^->]>|<|[<>]=|\mbetween)\s*\Z$$
                       OR word ~ 'now' AND previous IN ('=', '(', ',') AND done !~* 'json|concat')
                  AND race_clock.latest() <> interval '0' THEN
                RAISE 'SQL''s time cannot follow the `Clock`: % has no type in a statement that a '
                      'function puts together', token
                      USING HINT = 'Write now() or CURRENT_DATE, or give the constant a cast.';
            END IF;
        END IF;
        done := done || token;
        previous := word;
    END LOOP;
    RETURN done;
END $body$;
