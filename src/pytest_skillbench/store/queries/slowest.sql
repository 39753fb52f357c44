-- The twenty slowest scans.
SELECT unit_id, repeat, outcome, seconds, attempts, files, size, reused
FROM selected_all
WHERE seconds IS NOT NULL AND (getvariable('holdout') OR NOT held_out(facets))
ORDER BY seconds DESC, unit_id, repeat
LIMIT 20;
