-- Counts and rates for the whole run and for each value of each facet, or of the one in --by.
WITH parts AS (
    SELECT NULL AS facet, NULL AS value, cell, actual, family, unit_id FROM selected
    WHERE getvariable('facet') IS NULL
    UNION ALL
    SELECT facet, value, cell, actual, family, unit_id
    FROM selected JOIN facets USING (run_id, unit_id)
    WHERE facet = coalesce(getvariable('facet')::VARCHAR, facet)
),
counts AS (
    SELECT
        facet, value,
        count(*) FILTER (cell = 'tp') AS tp,
        count(*) FILTER (cell = 'fp') AS fp,
        count(*) FILTER (cell = 'tn') AS tn,
        count(*) FILTER (cell = 'fn') AS fn,
        count(*) FILTER (cell IS NULL) AS unscored,
        count(*) FILTER (actual) AS positives,
        -- With one class alone, precision and the rates after it would flatter.
        tp + fn > 0 AND fp + tn > 0 AS both_classes,
        -- Intervals take a family's scans to stand or fall together.
        avg(family_size) FILTER (cell IN ('tp', 'fn')) AS copies
    FROM (
        SELECT *, count(*) FILTER (cell IN ('tp', 'fn'))
            OVER (PARTITION BY facet, value, family IS NULL, coalesce(family, unit_id)) AS family_size
        FROM parts
    )
    GROUP BY facet, value
)
SELECT
    coalesce(facet, 'all') AS facet, coalesce(value, 'all') AS value, tp, fp, tn, fn, unscored,
    rate(tp, tp + fn) AS recall,
    wilson(tp / copies, (tp + fn) / copies, -1) AS recall_low,
    wilson(tp / copies, (tp + fn) / copies, 1) AS recall_high,
    rate(tp, positives) AS recall_worst,
    rate(fp, fp + tn) AS fpr,
    CASE WHEN both_classes THEN rate(tp, tp + fp) END AS precision,
    CASE WHEN both_classes THEN rate(2 * tp, 2 * tp + fp + fn) END AS f1,
    CASE WHEN both_classes THEN rate(tp + tn, tp + fp + tn + fn) END AS accuracy,
    rate(tp * tn - fp * fn, sqrt((tp + fp)::DOUBLE * (tp + fn) * (tn + fp) * (tn + fn))) AS mcc
FROM counts
ORDER BY counts.facet NULLS FIRST, counts.value;
