-- How the answers were produced: by static analysis, by a model or degraded, and with what caveats.
SELECT
    CASE
        WHEN outcome = 'degraded' THEN 'degraded'
        WHEN prompt_tokens > 0 THEN 'model'
        WHEN prompt_tokens = 0 THEN 'static'
        WHEN coalesce(model, uploads_to) IS NOT NULL THEN 'model'
        WHEN (record ->> '$.scanner.deterministic')::BOOLEAN THEN 'static'
        WHEN (record ->> '$.scanner.network') <> 'unknown' THEN 'static'
        ELSE 'unknown'
    END AS analysis,
    list_sort(list_distinct(coalesce(caveats, []))) AS caveats,
    count(*) AS scans,
    count(*) FILTER (reused) AS reused,
    count(*) FILTER (verdict = 'malicious') AS said_malicious,
    count(*) FILTER (verdict = 'suspicious') AS said_suspicious,
    count(*) FILTER (verdict = 'benign') AS said_benign,
    count(*) FILTER (cell = 'fn' AND variant IS NULL) AS missed,
    count(*) FILTER (cell = 'fp' AND variant IS NULL) AS false_alarms
FROM selected_all JOIN selected_run USING (run_id)
WHERE outcome IN ('scored', 'degraded')
GROUP BY 1, 2
ORDER BY scans DESC, 1, 2;
