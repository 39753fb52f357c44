-- False alarms, highest score first, with the deciding finding and every rule that fired.
WITH alarms AS (
    FROM selected WHERE cell = 'fp' AND (getvariable('holdout') OR NOT held_out(facets))
),
rules AS (
    SELECT scan_id, list(rule ORDER BY rule) AS rules
    FROM fired SEMI JOIN alarms USING (scan_id) GROUP BY scan_id
),
gravest AS (SELECT unit_id, repeat, rule, severity, file, line FROM deciding WHERE position = 1)
SELECT
    unit_id, repeat, label, presumed, verdict, score, coalesce(rules, []) AS rules,
    rule, severity, file, line
FROM alarms LEFT JOIN rules USING (scan_id) LEFT JOIN gravest USING (unit_id, repeat)
ORDER BY score DESC NULLS LAST, unit_id, repeat;
