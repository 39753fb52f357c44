-- What each rule costs and earns, and on how many scored units of each label, or none, it fired.
-- A sole false alarm or catch is one that would be cleared without the rule. NULL is unknown.
WITH scored AS (
    SELECT unit_id, label, scan_id, cell, predicted FROM selected_all
    WHERE outcome = 'scored' AND variant IS NULL AND (getvariable('holdout') OR NOT held_out(facets))
),
in_the_field AS (
    SELECT rule, count(DISTINCT unit_id) AS units, count(*) FILTER (predicted) AS flags
    FROM scored JOIN fired USING (scan_id)
    WHERE label = 'unlabelled'
    GROUP BY rule
),
totals AS (
    SELECT
        count(DISTINCT unit_id) FILTER (label = 'malicious') AS all_malicious,
        count(DISTINCT unit_id) FILTER (label = 'benign') AS all_benign,
        count(*) FILTER (label = 'unlabelled') AS unlabelled_scans
    FROM scored
),
counts AS (
    SELECT
        rule,
        count(*) FILTER (label = 'malicious') AS malicious,
        count(*) FILTER (label = 'suspicious') AS suspicious,
        count(*) FILTER (label = 'benign') AS benign,
        count(*) FILTER (false_alarm) AS false_alarms
    FROM (
        SELECT rule, unit_id, label, bool_or(cell = 'fp') AS false_alarm
        FROM scored JOIN fired USING (scan_id)
        GROUP BY rule, unit_id, label
    )
    GROUP BY rule
),
decided AS (
    SELECT
        rule,
        count(*) FILTER (cell IS NOT NULL AND sole IS NULL) = 0 AS known,
        count(DISTINCT unit_id) FILTER (cell = 'fp' AND sole) AS alarms,
        count(DISTINCT unit_id) FILTER (cell = 'tp' AND sole) AS catches,
        bool_or(estimate) AS estimate
    FROM effects_of('selected_all')
    WHERE getvariable('holdout') OR NOT held_out(facets)
    GROUP BY rule
)
SELECT
    counts.*,
    rate(malicious, all_malicious) AS malicious_rate,
    rate(benign, all_benign) AS benign_rate,
    CASE WHEN known THEN alarms END AS sole_false_alarms,
    CASE WHEN known THEN catches END AS sole_catches,
    estimate,
    coalesce(units, 0) AS unlabelled,
    rate(coalesce(flags, 0), unlabelled_scans) AS flag_rate
FROM counts LEFT JOIN decided USING (rule) LEFT JOIN in_the_field USING (rule), totals
ORDER BY
    sole_false_alarms DESC NULLS LAST, sole_catches DESC, flag_rate DESC, false_alarms DESC,
    malicious + suspicious + benign DESC, rule;
