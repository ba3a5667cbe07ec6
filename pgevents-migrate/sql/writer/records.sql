-- Turning a row into text that reads back the same anywhere.
--
-- A record is printed by record_out() or concat(), which call only output functions. A cast would run whatever
-- function the owner of the record's type, or of a field's, has chosen.

-- Right under any settings, but pinning them costs a fifth of a capture. So capture first asks
-- whether the writer's own will do for the types at hand: see `printing_rules`.
CREATE OR REPLACE FUNCTION pgevents.record_text(value record) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC
SET extra_float_digits = 1 SET lc_monetary = "C" SET bytea_output = hex AS $$
BEGIN
    RETURN concat(value);
END $$;

CREATE OR REPLACE FUNCTION pgevents.setting_is(setting text, value text) RETURNS boolean
LANGUAGE sql STABLE RETURN current_setting(setting) = value;

CREATE OR REPLACE FUNCTION pgevents.prints_iso_dates() RETURNS boolean
LANGUAGE sql STABLE RETURN starts_with(current_setting('DateStyle'), 'ISO');

CREATE OR REPLACE FUNCTION pgevents.prints_exact_floats() RETURNS boolean
LANGUAGE sql STABLE RETURN current_setting('extra_float_digits')::integer > 0;

-- A zone such as X+101 prints offsets that PostgreSQL reads back as others.
CREATE OR REPLACE FUNCTION pgevents.has_named_time_zone() RETURNS boolean
LANGUAGE sql STABLE
RETURN current_setting('TimeZone') !~ '[0-9]';

-- The hash of a key that is one integer, given its text. The text of NULL is empty.
CREATE OR REPLACE FUNCTION pgevents.integer_key(value text, stream integer) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashint8extended(CASE WHEN value = '' THEN 0 ELSE value::bigint END, stream);
