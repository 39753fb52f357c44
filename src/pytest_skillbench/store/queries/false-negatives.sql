-- Missed units, nearest to being caught first, with what the scanner saw in them.
WITH missed AS (
    FROM selected WHERE cell = 'fn' AND (getvariable('holdout') OR NOT held_out(facets))
),
rules AS (
    SELECT scan_id, list(rule ORDER BY rule) AS rules
    FROM fired SEMI JOIN missed USING (scan_id) GROUP BY scan_id
),
seen AS (
    SELECT scan_id, count(DISTINCT path) AS files_seen
    FROM components SEMI JOIN missed USING (scan_id) GROUP BY scan_id
)
SELECT
    unit_id, repeat, label, verdict, score, coalesce(rules, []) AS rules, caveats,
    files, files_seen, facets
FROM missed LEFT JOIN rules USING (scan_id) LEFT JOIN seen USING (scan_id)
ORDER BY score DESC NULLS LAST, verdict = 'benign', unit_id, repeat;
