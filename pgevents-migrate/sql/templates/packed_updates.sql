-- The two transition tables are filled in step, so they pair by position.
                SELECT CASE WHEN before.data IS NULL THEN 'I'
                            WHEN after.data IS NULL THEN 'D'
                            ELSE 'U'::"char" END AS op,
                       coalesce(before.data || after.data, before.data, after.data) AS data,
                       CASE WHEN before.data IS NULL THEN ARRAY[after.key]
                            WHEN after.data IS NULL THEN ARRAY[before.key]
                            ELSE ARRAY[before.key, after.key] END AS keys
                FROM (SELECT encoded.*, row_number() OVER (ROWS CURRENT ROW) AS place
                      FROM old_rows changed, pgevents.encode_{{stream}}(changed.*) encoded) before
                JOIN (SELECT encoded.*, row_number() OVER (ROWS CURRENT ROW) AS place
                      FROM new_rows changed, pgevents.encode_{{stream}}(changed.*) encoded) after USING (place)
                WHERE before.data IS NULL OR after.data IS NULL
                   OR (before.data <> after.data AND (before.watched = after.watched) IS NOT TRUE)
                ORDER BY place
