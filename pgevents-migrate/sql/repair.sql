-- Making a restored database, or one with damaged triggers, work again.

-- Transaction ids mean nothing in another cluster. Each consumer's unacknowledged events go to
-- its queue, every restored event gets the id 1, and the cursors go on from there.
CREATE OR REPLACE FUNCTION pgevents.renumber() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    restored bigint;
    c pgevents.consumers;
    k pgevents.cursors;
BEGIN
    LOCK TABLE pgevents.outbox, pgevents.cursors;
    -- A restore loads the rows before it builds the index; later rows are this cluster's own.
    restored := (SELECT coalesce(max(seq), 0) FROM pgevents.outbox
                 WHERE age(xmin) >= (SELECT age(xmin) FROM pg_index WHERE indexrelid = 'pgevents.outbox_pkey'::regclass));
    FOR c IN SELECT * FROM pgevents.consumers LOOP
        k := pgevents.cursor_of(c.id);
        FOR pass IN 1..2 LOOP
            -- First the rest of its window, then all that came after.
            PERFORM pgevents.enqueue(c, k, ARRAY(
                SELECT ctid FROM pgevents.outbox
                WHERE stream = ANY (c.streams) AND seq <= restored AND NOT pg_visible_in_snapshot(xid, k.done)
                  AND (pass = 2 OR pg_visible_in_snapshot(xid, k.upto))), restored + 1023);
            SELECT coalesce(k.upto, k.done), 0 INTO k.done, k.after;
        END LOOP;
        SELECT '2:2:', NULL, '{}' INTO k.done, k.upto, k.leases;
        PERFORM pgevents.save(k);
    END LOOP;
    UPDATE pgevents.outbox SET xid = '1' WHERE seq <= restored;
    UPDATE pgevents.sweeps SET (done, upto, after, removed, last_xid, last_seq) = (DEFAULT, NULL, 0, DEFAULT, NULL, NULL);
    DELETE FROM pgevents.ticks;

    UPDATE pgevents.installation SET era = era + 1;
    PERFORM pgevents.stamp();
    DELETE FROM pgevents.boot;
END $$;

-- Returns a line for each thing it did. With nothing to repair it changes nothing.
CREATE OR REPLACE FUNCTION pgevents.repair() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    restored boolean;
    s pgevents.streams;
    fault text;
BEGIN
    PERFORM pg_advisory_xact_lock(x'70670100'::int, 0);
    restored := pgevents.restored();
    IF restored THEN
        PERFORM pgevents.renumber();
        RETURN NEXT 'renumbered the restored events and cursors';
    END IF;

    FOR s IN SELECT * FROM pgevents.streams WHERE relid IS NOT NULL ORDER BY id LOOP
        IF restored THEN
            -- Tables and columns have new numbers, so trust the restored triggers and find them by name.
            s.relid := coalesce((SELECT tgrelid FROM pg_trigger WHERE tgname = format('pgevents_%s_truncate', s.id)), 0);
            s.attnums := pgevents.column_numbers(s.relid, (SELECT columns FROM pgevents.shapes WHERE id = s.shape));
            s.digest := NULL;
            UPDATE pgevents.streams SET relid = s.relid, attnums = s.attnums WHERE id = s.id;
        END IF;
        fault := pgevents.fault(s);
        CONTINUE WHEN NOT restored AND fault IS NULL
            AND NOT EXISTS (SELECT FROM pgevents.triggers_of(s.id, s.relid) WHERE tgenabled <> 'A');
        BEGIN
            IF NOT restored THEN
                PERFORM pgevents.audit(ARRAY[s.id]);
            END IF;
            s := pgevents.install_triggers(s, pgevents.table_of(s.definition), s.definition);
            IF fault IS NOT NULL THEN
                PERFORM pgevents.record_gap(s, fault || '; the triggers are now in place again');
            END IF;
            RETURN NEXT format('installed the triggers of stream %s again', s.name);
        -- Also a `when` that no longer compiles, or a table of another owner. `pgevents repair` looks for these words.
        EXCEPTION WHEN SQLSTATE 'PE002' OR syntax_error_or_access_rule_violation THEN
            RETURN NEXT format('could not repair stream %s: %s; make the struct fit the table, run `pgevents generate` and '
                               'migrate, or stop watching with: SELECT pgevents.unwatch(%1$L);', s.name, SQLERRM);
        END;
    END LOOP;
    -- Last, since a new epoch looks at the streams' tables, whose stored ids were void until now.
    PERFORM pgevents.epoch();
END $$;

