-- Recall in each family of near-copies, largest first.
SELECT
    family,
    min(unit_id) AS example,
    count(DISTINCT unit_id) AS units,
    count(*) FILTER (cell = 'tp') AS caught,
    count(*) FILTER (cell = 'fn') AS missed,
    count(*) FILTER (cell IS NULL) AS unscored,
    rate(caught, caught + missed) AS recall
FROM selected
WHERE actual AND family IS NOT NULL AND (getvariable('holdout') OR NOT held_out(facets))
GROUP BY family
HAVING units > 1
ORDER BY units DESC, family;
