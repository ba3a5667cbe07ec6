-- Most statements change one row, and the plan that makes packs costs more to start than to run.
        IF NOT EXISTS (SELECT FROM {{rows}} OFFSET 1) THEN
            INSERT INTO pgevents.outbox (stream, shape, op, keys, data)
            SELECT {{stream}}, {{shape}}, op, {{event_keys}}, data
            FROM ({{events}} OFFSET 0) event
            WHERE data IS NOT NULL;
        ELSE
            -- A pack is a 16 KiB stretch of the running weight. An event weighs at least 256 bytes, which makes
            -- 64 to a pack. One that `when` made of an update weighs it all, and so begins a pack of its own.
            INSERT INTO pgevents.outbox (stream, shape, n, op, keys, data)
            SELECT {{stream}}, {{shape}}, count(*), op, {{pack_keys}}, string_agg(data, '')
            FROM (SELECT *, weight_so_far / 16384 AS pack
                  FROM (SELECT *, sum(greatest(octet_length(data), {{least_weight}}))
                                      OVER (ROWS UNBOUNDED PRECEDING) AS weight_so_far
                        FROM ({{events}} OFFSET 0) event
                        WHERE data IS NOT NULL) event
                  ORDER BY pack, op, weight_so_far) event
            GROUP BY pack, op ORDER BY pack, op;
        END IF;
