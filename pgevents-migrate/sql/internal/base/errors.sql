-- Every error that pgevents raises, and the checks on arguments that several calls share.

CREATE TYPE pgevents_internal.error AS ENUM (
    'bad_argument', 'too_large', 'denied', 'read_only', 'no_transaction', 'stale_snapshot',
    'triggers_unfit', 'not_set_up', 'lease_lost', 'bad_position', 'events_gone', 'wrong_isolation'
);

-- Clients know these errors from PostgreSQL's own by the schema's name and the hint.
CREATE FUNCTION pgevents_internal.fail(error pgevents_internal.error, cause text, fix text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING MESSAGE = cause, HINT = fix, SCHEMA = 'pgevents', ERRCODE = CASE error
        WHEN 'bad_argument' THEN '22023'
        WHEN 'too_large' THEN '54000'
        WHEN 'denied' THEN '42501'
        WHEN 'read_only' THEN '25006'
        WHEN 'no_transaction' THEN '25P01'
        WHEN 'stale_snapshot' THEN '40001'
        WHEN 'triggers_unfit' THEN 'PE001'
        WHEN 'not_set_up' THEN 'PE002'
        WHEN 'lease_lost' THEN 'PE003'
        WHEN 'bad_position' THEN 'PE004'
        WHEN 'events_gone' THEN 'PE005'
        WHEN 'wrong_isolation' THEN 'PE006'
    END;
END $$;

CREATE FUNCTION pgevents_internal.check_name(what text, name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF name IS NULL OR octet_length(name) NOT BETWEEN 1 AND 200 THEN
        PERFORM pgevents_internal.fail('bad_argument',
            format('the %s is missing, empty or too long', what), 'Give 1 to 200 bytes.');
    END IF;
END $$;

-- A serializable read of the outbox would make writers fail to serialize. The Rust client answers
-- this error by naming the level itself.
CREATE FUNCTION pgevents_internal.require_read_committed() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM pgevents_internal.fail('wrong_isolation',
            'this call needs READ COMMITTED', 'Begin its transaction at that level.');
    END IF;
END $$;

-- A setting that lasts for a transaction is lost at once if its call is all that the transaction
-- holds. That is certain when the client's one message began it, and consists of just that call.
CREATE FUNCTION pgevents_internal.require_transaction(call text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF statement_timestamp() = transaction_timestamp()
       AND current_query() ~* format('^[[:space:]]*select[[:space:]]+pgevents[.]%s *[(][^;()]*[)][[:space:];]*$', call)
    THEN
        PERFORM pgevents_internal.fail('no_transaction',
            format('%s lasts until the end of the transaction, and this one ends with it', call),
            'Call it after BEGIN, in the transaction that writes.');
    END IF;
END $$;
