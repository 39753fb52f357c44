-- Every run, newest first, with its headline figures, commit and scope.
WITH counts AS (
    SELECT
        run_id,
        count(*) AS planned,
        count(DISTINCT unit_id) FILTER (variant IS NULL) AS units,
        count(*) FILTER (outcome <> 'scored') AS unscored,
        count(*) FILTER (cell = 'tp' AND variant IS NULL) AS tp,
        count(*) FILTER (cell = 'fp' AND variant IS NULL) AS fp,
        count(*) FILTER (cell = 'tn' AND variant IS NULL) AS tn,
        count(*) FILTER (cell = 'fn' AND variant IS NULL) AS fn,
        rate(
            count(*) FILTER (label = 'unlabelled' AND predicted),
            count(predicted) FILTER (label = 'unlabelled')
        ) AS flag_rate
    FROM evaluate_all(getvariable('positive')::VARCHAR, getvariable('threshold')::DOUBLE)
    GROUP BY run_id
)
SELECT
    run_id, name, date_trunc('second', started_at) AS started,
    CASE WHEN voided IS NULL THEN status ELSE 'void' END AS status,
    corpus, scanner, planned, unscored,
    rate(tp, tp + fn) AS recall,
    rate(fp, fp + tn) AS fpr,
    CASE WHEN tp + fn > 0 AND fp + tn > 0 THEN rate(2 * tp, 2 * tp + fp + fn) END AS f1,
    left(git_commit, 7) || CASE WHEN git_dirty THEN '-dirty' ELSE '' END AS commit,
    CASE
        WHEN units >= corpus_size THEN 'all'
        ELSE concat_ws(
            ' ', coalesce(units, 0), 'of', corpus_size,
            'shard ' || array_to_string((record -> '$.scope.shard')::BIGINT[], '/'),
            nullif(array_to_string((record -> '$.scope.filters')::VARCHAR[], ' '), '')
        )
    END AS scope,
    flag_rate
FROM (
    SELECT *, (record ->> '$.scope.corpus_units')::BIGINT
        + coalesce((record ->> '$.scope.corpus_unlabelled')::BIGINT, 0) AS corpus_size
    FROM runs
) LEFT JOIN counts USING (run_id)
ORDER BY started_at DESC;
