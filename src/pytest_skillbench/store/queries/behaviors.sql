-- Recall by behaviour, or by the facet in --by, worst first.
WITH counts AS (
    SELECT
        value,
        count(*) FILTER (cell = 'tp') AS caught,
        count(*) FILTER (cell = 'fn') AS missed,
        count(*) FILTER (cell IS NULL) AS unscored,
        -- Intervals take a family's scans to stand or fall together.
        avg(family_size) FILTER (cell IS NOT NULL) AS copies
    FROM (
        SELECT
            value, cell,
            count(cell) OVER (PARTITION BY value, family IS NULL, coalesce(family, unit_id)) AS family_size
        FROM selected JOIN facets USING (run_id, unit_id)
        WHERE actual AND facet = coalesce(getvariable('facet')::VARCHAR, 'behavior')
    )
    GROUP BY value
)
SELECT
    value, caught, missed, unscored,
    rate(caught, caught + missed) AS recall,
    wilson(caught / copies, (caught + missed) / copies, -1) AS recall_low,
    wilson(caught / copies, (caught + missed) / copies, 1) AS recall_high,
    rate(caught, caught + missed + unscored) AS recall_worst
FROM counts
ORDER BY recall NULLS LAST, missed DESC, value;
