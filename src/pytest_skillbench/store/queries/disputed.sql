-- Units whose label most stored scanners contradict, the widest agreement first: labels to check.
-- One scanner alone is no agreement. Its mistakes come last, with agreed false.
WITH stands AS (
    SELECT
        unit_id, label, label_source, presumed, scanner,
        bool_and(flagged <> actual) AS contradicts,
        avg((verdict = 'suspicious')::INTEGER) AS mildness,
        list(DISTINCT scanner || '=' || verdict) AS said
    FROM opinions
    WHERE label <> 'unlabelled' AND (getvariable('holdout') OR NOT held_out(facets))
        -- It would only repeat its members.
        AND adapter <> 'combination'
    GROUP BY ALL
)
SELECT
    unit_id, label, label_source, presumed,
    count(*) FILTER (contradicts) AS scanners,
    list_sort(flatten(list(said))) AS verdicts,
    count(*) - scanners AS dissenting,
    scanners > 1 AS agreed
FROM stands
GROUP BY unit_id, label, label_source, presumed
HAVING scanners > dissenting
-- A verdict of suspicious contradicts a label less than its very opposite does.
ORDER BY scanners DESC, dissenting, avg(mildness) FILTER (contradicts), presumed DESC, unit_id;
