SELECT pgevents.create_topic('jobs');
SELECT pgevents.grant('send', 'jobs', 'shop_app');
SELECT pgevents.grant('read', stream, 'shop_app') FROM pgevents.stream_stats();

SELECT pgevents.subscribe('billing', streams),
       pgevents.subscribe('flaky', streams, max_attempts => 1000, retry_delay => '0'),
       pgevents.subscribe('spread', streams, partitions => 3)
FROM (SELECT array_agg(stream) AS streams FROM pgevents.stream_stats()) every_stream;

-- It never comes due, and every copy must keep it.
SELECT pgevents.send('jobs', 'job', '{}'::jsonb, delay => '1 year');
