INSERT INTO pgevents.outbox (stream, shape, n, op, keys, data)
    {{entries}};
    IF pgevents.reader_sleeps({{stream}}) THEN
        rang := pgevents.ring({{stream}});
    END IF;
