-- Unscored scans by outcome and reason, for each label, with an example.
SELECT
    outcome, reason,
    count(*) AS scans,
    count(*) FILTER (label = 'malicious') AS malicious,
    count(*) FILTER (label = 'suspicious') AS suspicious,
    count(*) FILTER (label = 'benign') AS benign,
    min(unit_id) FILTER (in_sight) AS example,
    first(message ORDER BY unit_id, repeat) FILTER (in_sight) AS message,
    count(*) FILTER (label = 'unlabelled') AS unlabelled
FROM (SELECT *, getvariable('holdout') OR NOT held_out(facets) AS in_sight FROM selected_all)
WHERE outcome <> 'scored'
GROUP BY outcome, reason
ORDER BY scans DESC, outcome, reason;
