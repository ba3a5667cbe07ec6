-- One bounded step of cleanup, over the streams that the caller may read. Returns the number of
-- entries removed: call it again until that is 0.
CREATE OR REPLACE FUNCTION pgevents.cleanup(retention interval DEFAULT '1 hour', max_events integer DEFAULT 10000)
RETURNS bigint LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    expired_at timestamptz;
    readable integer[];
    expired record;
    stream_id integer;
    removed bigint := 0;
BEGIN
    IF (retention >= interval '0' AND max_events BETWEEN 1 AND 1000000) IS NOT TRUE THEN
        PERFORM pgevents_internal.fail('bad_argument', 'the retention or the step is out of range',
            'Give a retention of zero or more, and 1 to 1000000 events.');
    END IF;
    PERFORM pgevents_internal.epoch(), pgevents_internal.require_no_subscription();
    readable := ARRAY(SELECT id FROM pgevents.streams WHERE pgevents.allowed(id, 'read') ORDER BY id);
    IF readable = '{}' OR NOT pgevents_internal.try_lock('cleanup') THEN
        RETURN 0;
    END IF;

    PERFORM pgevents_internal.note_retention_snapshot(retention);
    expired_at := clock_timestamp() - least(retention, interval '1000 years');
    FOR expired IN
        SELECT within, noted.snapshot FROM pgevents.histories within, LATERAL (
            SELECT snapshot FROM pgevents.retention_snapshots WHERE history = within.id AND at <= expired_at
            ORDER BY at DESC LIMIT 1) noted
        ORDER BY within.position
    LOOP
        FOREACH stream_id IN ARRAY readable LOOP
            removed := removed
                + pgevents_internal.sweep(stream_id, expired.within, expired.snapshot, (max_events - removed)::integer);
            IF removed >= max_events THEN
                RETURN removed;
            END IF;
        END LOOP;
    END LOOP;

    -- The round's last step also does what no reader may have been there to do.
    IF removed = 0 THEN
        PERFORM pgevents_internal.thin_retention_snapshots(expired_at), pgevents_internal.adopt(),
            pgevents_internal.refresh_grants();
        PERFORM pgevents_internal.audit(readable), pgevents_internal.guard_partitions(readable);
    END IF;
    RETURN removed;
END $$;
