-- Units whose label every stored scanner contradicts, most scanners first: labels to check.
-- The labels are the selected run's. Each scanner speaks through its latest verdicts on the same files.
WITH labelled AS (
    SELECT DISTINCT unit_id, label, label_source, presumed, digest, actual, positive, corpus
    FROM selected JOIN (SELECT run_id, corpus FROM selected_run) USING (run_id)
    WHERE getvariable('holdout') OR NOT held_out(facets)
),
answers AS (
    SELECT
        labelled.*, runs.scanner, said.verdict,
        CASE
            WHEN runs.threshold IS NULL THEN said.verdict IN ('malicious', labelled.positive)
            ELSE said.score >= runs.threshold
        END AS flagged
    FROM labelled
    JOIN results AS said USING (unit_id)
    JOIN runs USING (run_id)
    WHERE said.outcome = 'scored' AND runs.voided IS NULL AND flagged IS NOT NULL
        -- Imported predictions may have no digest, so there the corpus's name must do.
        AND coalesce(said.digest = labelled.digest, runs.corpus = labelled.corpus)
    QUALIFY rank() OVER (PARTITION BY unit_id, runs.scanner ORDER BY runs.started_at DESC) = 1
)
SELECT
    unit_id, label, label_source, presumed,
    count(DISTINCT scanner) AS scanners,
    list_sort(list(DISTINCT scanner || '=' || verdict)) AS verdicts
FROM answers
GROUP BY unit_id, label, label_source, presumed
HAVING bool_and(flagged <> actual)
-- A verdict of suspicious contradicts a label less than its very opposite does.
ORDER BY scanners DESC, avg((verdict = 'suspicious')::INTEGER), presumed DESC, unit_id;
