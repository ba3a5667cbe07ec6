-- What the role `reader` has asked of this database since the statistics were reset. The last two
-- columns describe its most frequent statement other than cleanup.
SELECT coalesce(sum(calls), 0)::float8 AS queries,
       coalesce(sum(blocks), 0)::float8 AS blocks,
       coalesce(sum(total_exec_time), 0) AS millis,
       coalesce((array_agg(blocks::float8 / calls ORDER BY calls DESC) FILTER (WHERE NOT cleans))[1], 0) AS poll_blocks,
       coalesce((array_agg(mean_exec_time ORDER BY calls DESC) FILTER (WHERE NOT cleans))[1], 0) AS poll_millis
FROM pg_stat_statements,
     LATERAL (SELECT shared_blks_hit + shared_blks_read AS blocks, query LIKE '%pgevents.cleanup(%' AS cleans) AS derived
WHERE userid = 'reader'::regrole
  AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND calls > 0
