-- A call to each function that everyone may execute, with arguments that name what each_kind.sql
-- makes. An argument is chosen by its name and type; one that fits no rule is NULL.
-- $1 is the position of an event of the first stream.
WITH rules (rank, name, type, value) AS (VALUES
    (1, '^stream$', '^text$', 'public.items'),
    (1, '^streams$', '^text\[\]$', '{public.items,notes}'),
    (1, '^topic$', '^text$', 'notes'),
    (1, '^consumer$', '^text$', 'c'),
    (1, '^name$', '^text$', 'yearly'),
    (1, '^start$', '^text$', 'oldest'),
    (1, '^position$', '^text$', $1),
    (1, '^epoch$', '^text$', split_part($1, '_', 1)),
    (1, '^sources$', '^jsonb$', '["public.items"]'),
    (1, '^definition$', '', NULL),
    (1, '^(done|seen)', '^(pg_snapshot|text)$', '1:1:'),
    (1, '^(upto|target)', '', NULL),
    (1, '^after', '^bigint$', '0'),
    (1, '^max_', '^integer$', '10000'),
    (1, '^(retention|older_than)$', '^interval$', '0'),
    (2, '', '^(text|jsonb|integer|bigint)$', '1'),
    (2, '', '^(text|jsonb)\[\]$', '{1}'),
    (2, '', '^integer\[\]$', '{1,2,3,4,5,6}'),
    (2, '', '^bigint\[\]$', '{}'),
    (2, '', '^boolean$', 'true'),
    (2, '', '^interval$', '1 hour'),
    (2, '', '^timestamp', '2200-01-01 UTC'),
    (2, '', '^uuid$', '01a3c9f2-7b1e-71a4-8d52-6f0e4c1b9a07')
), parameters AS (
    SELECT p.oid AS function, u.place, coalesce(u.name, '') AS name, u.type::regtype::text AS type
    FROM pg_proc p,
        unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes)
            WITH ORDINALITY u (type, name, mode, place)
    WHERE coalesce(u.mode, 'i') IN ('i', 'b')
), arguments AS (
    SELECT function, place, CASE
        WHEN type = 'record' THEN 'ROW(9::bigint, 9::bigint)'
        ELSE format('%L::%s', (SELECT value FROM rules r WHERE p.name ~ r.name AND p.type ~ r.type
                               ORDER BY rank LIMIT 1), type) END AS argument
    FROM parameters p
)
SELECT format('pgevents.%I(%s)', proname,
              (SELECT string_agg(argument, ', ' ORDER BY place) FROM arguments WHERE function = p.oid))
FROM pg_proc p
WHERE pronamespace = 'pgevents'::regnamespace AND prorettype <> 'trigger'::regtype
  AND has_function_privilege('public', oid, 'EXECUTE')
ORDER BY 1
