-- Seconds for each scan, by outcome, so that failures distort nothing.
-- A reused scan has the time that it took in the run that made it.
SELECT
    outcome, reused,
    count(*) AS scans,
    count(seconds) AS timed,
    avg(seconds) AS mean,
    median(seconds) AS median,
    quantile_cont(seconds, 0.95) AS p95,
    max(seconds) AS longest,
    sum(seconds) AS total
FROM selected_all
GROUP BY outcome, reused
ORDER BY outcome <> 'scored', outcome, reused;
