-- Comparing streams with the catalog.

CREATE FUNCTION pgevents_internal.require_no_subscription() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    subscription name := pgevents_internal.feeding_subscription();
BEGIN
    IF subscription IS NOT NULL THEN
        PERFORM pgevents_internal.fail('not_set_up',
            format('subscription %I replicates another database''s pgevents tables into this one', subscription),
            'Read from the publisher. To switch over, disable or drop the subscription. To capture here as well, '
            'subscribe to a publication that leaves out the pgevents schema.');
    END IF;
END $$;

-- Records a gap if the stream's rows may have changed unseen since its last audit. The caller
-- holds the stream's `audit` lock, so its row and its triggers stay in step.
CREATE FUNCTION pgevents_internal.audit_locked(stream_id integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams := pgevents_internal.stream_by_id(stream_id);
    present text;
    reason text;
BEGIN
    IF stream.relid IS NULL THEN
        RETURN;
    ELSIF pgevents_internal.is_partitioned(stream.relid) THEN
        reason := pgevents_internal.check_partitions(stream);
    END IF;

    present := pgevents_internal.table_fingerprint(stream);
    IF present IS DISTINCT FROM stream.fingerprint THEN
        UPDATE pgevents.streams SET fingerprint = present WHERE id = stream_id;
        reason := 'a trigger was off for a time, or rows changed with no event';
    END IF;
    IF reason IS NOT NULL THEN
        PERFORM pgevents.append_gap(stream_id,
            coalesce(pgevents_internal.trigger_problem(stream) || '; run the struct''s TRIGGER_SQL again', reason));
    END IF;
END $$;

-- Audits those of the streams that have changed, unless another session is at it. With no change
-- it writes nothing.
CREATE FUNCTION pgevents_internal.audit(stream_ids integer[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams;
BEGIN
    PERFORM pgevents_internal.require_no_subscription();
    FOR stream IN SELECT * FROM pgevents.streams WHERE id = ANY (stream_ids) AND relid IS NOT NULL LOOP
        CONTINUE WHEN stream.fingerprint = pgevents_internal.table_fingerprint(stream)
            AND NOT (pgevents_internal.is_partitioned(stream.relid) AND pgevents_internal.partitions_changed(stream));
        IF pgevents_internal.try_lock('audit', stream.id) THEN
            PERFORM pgevents_internal.audit_locked(stream.id);
        END IF;
    END LOOP;
END $$;
