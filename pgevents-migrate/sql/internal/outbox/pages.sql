-- Entries in the form that the Rust client reads: see the type pgevents.page.

CREATE FUNCTION pgevents_internal.stored_bytes(data text) RETURNS bytea
LANGUAGE plpgsql STABLE STRICT SET client_encoding = 'SQL_ASCII' AS $$
BEGIN
    RETURN textsend(data);
END $$;

-- A character that UTF-8 lacks becomes a byte that it forbids. Halving finds it in a few tries.
CREATE FUNCTION pgevents_internal.converted_bytes(data text) RETURNS bytea
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    half integer := length(data) / 2;
BEGIN
    RETURN convert_to(data, 'UTF8');
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    IF half = 0 THEN
        RETURN decode('ff', 'hex');
    END IF;
    RETURN pgevents_internal.converted_bytes(left(data, half))
        || pgevents_internal.converted_bytes(substr(data, half + 1));
END $$;

-- Text goes out as unchecked bytes, so that a value which is not UTF-8 spoils only its own event.
CREATE FUNCTION pgevents_internal.utf8_bytes(data text) RETURNS bytea
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') THEN
        RETURN pgevents_internal.stored_bytes(data);
    END IF;
    RETURN pgevents_internal.converted_bytes(data);
END $$;

CREATE FUNCTION pgevents_internal.entry_header(
    seq bigint, xid xid8, at timestamptz, stream integer, shape integer, n integer, op "char") RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN int8send(seq) || xid8send(xid) || timestamptz_send(at)
    || int4send(stream) || int4send(shape) || int4send(n) || charsend(op);

-- The entries come in storage order, and the client sorts them.
CREATE FUNCTION pgevents_internal.load_page(tids tid[]) RETURNS pgevents.page
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    page pgevents.page;
BEGIN
    SELECT string_agg(pgevents_internal.entry_header(seq, xid, at, stream, shape, n, op), ''),
           pgevents_internal.utf8_bytes(
               string_agg(CASE WHEN kind IS NULL AND origin IS NULL THEN '()' ELSE ROW(kind, origin)::text END, '')),
           pgevents_internal.utf8_bytes(string_agg(data, ''))
    INTO page FROM pgevents.outbox WHERE ctid = ANY (tids);
    RETURN page;
END $$;

-- Matches one record. PostgreSQL quotes any value that holds a parenthesis.
CREATE FUNCTION pgevents_internal.record_pattern() RETURNS text
LANGUAGE sql IMMUTABLE RETURN $$\([^"()]*(?:"[^"]*"[^"()]*)*\)$$;

-- The hash of the integer that some records begin with. It reads no further, since the rest may
-- not be valid text.
CREATE FUNCTION pgevents_internal.first_field_key(records text, stream integer) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN pgevents.integer_key(ltrim(split_part(split_part(records, ',', 1), ')', 1), '('), stream);

-- An update's second record, with each byte outside ASCII escaped so that none can hide a delimiter.
CREATE FUNCTION pgevents_internal.escaped_new_record(data text) RETURNS text
LANGUAGE sql STABLE
RETURN regexp_replace(
    encode(pgevents_internal.stored_bytes(data), 'escape'), '^' || pgevents_internal.record_pattern(), '');

-- An entry's `keys`. A row change that is stored with none has its key as its first field.
CREATE FUNCTION pgevents_internal.entry_keys(keys bigint[], op "char", data text, stream integer) RETURNS bigint[]
LANGUAGE sql STABLE
RETURN CASE
    WHEN keys IS NOT NULL OR op NOT IN ('I', 'U', 'D') THEN keys
    WHEN op <> 'U' THEN ARRAY[pgevents_internal.first_field_key(data, stream)]
    ELSE ARRAY[pgevents_internal.first_field_key(data, stream),
               pgevents_internal.first_field_key(pgevents_internal.escaped_new_record(data), stream)]
END;

-- The events of some entries, one to a row. They have no position yet.
CREATE FUNCTION pgevents_internal.unpack(tids tid[]) RETURNS SETOF pgevents.event
LANGUAGE sql STABLE AS $$
    SELECT entry.seq + place - 1, entry.xid, entry.at, entry.stream, entry.shape, entry.op, entry.kind, entry.origin,
           event.data,
           CASE WHEN entry.op = 'U' THEN hashes.keys[2 * place] ELSE hashes.keys[place] END,
           CASE WHEN entry.op = 'U' THEN nullif(hashes.keys[2 * place - 1], hashes.keys[2 * place]) END,
           NULL::text
    FROM pgevents.outbox entry, unnest(CASE WHEN entry.n = 1 THEN ARRAY[entry.data] ELSE ARRAY(
            SELECT match[1] FROM regexp_matches(entry.data,
                repeat(pgevents_internal.record_pattern(), CASE WHEN entry.op = 'U' THEN 2 ELSE 1 END), 'g') match) END)
        WITH ORDINALITY event (data, place),
        LATERAL (SELECT pgevents_internal.entry_keys(entry.keys, entry.op, entry.data,
            entry.stream) OFFSET 0) hashes (keys)
    WHERE entry.ctid = ANY (tids)
$$;
