-- Unlabelled units that any stored scanner flags, worst first, with each one's verdict and deciding rule.
-- The most scanners come first, then the gravest verdicts, then the selected run's score.
WITH answers AS (
    FROM opinions
    WHERE label = 'unlabelled' AND (getvariable('holdout') OR NOT held_out(facets))
),
-- A rule's effect is known only if all of its run's verdicts came out again.
evidence AS (
    FROM selected_all WHERE variant IS NULL
    UNION ALL
    FROM evaluate_all(getvariable('positive')::VARCHAR, NULL)
    WHERE variant IS NULL AND run_id IN (SELECT run_id FROM answers WHERE NOT is_selected)
),
gravest AS (
    SELECT run_id, unit_id, repeat, rule || if(sole IS NULL, '?', '') AS rule
    FROM deciding_of('evidence') WHERE position = 1
)
SELECT
    unit_id,
    count(DISTINCT scanner) FILTER (flagged) AS flagged_by,
    count(DISTINCT scanner) AS scanners,
    max(score) FILTER (is_selected) AS score,
    list_sort(list(DISTINCT scanner || '=' || verdict)) AS verdicts,
    list_sort(coalesce(list(DISTINCT scanner || '=' || rule) FILTER (rule IS NOT NULL), [])) AS rules,
    any_value(family) AS family
FROM answers LEFT JOIN gravest USING (run_id, unit_id, repeat)
GROUP BY unit_id
HAVING flagged_by > 0
ORDER BY
    -- A combination only repeats its members.
    count(DISTINCT scanner) FILTER (flagged AND adapter <> 'combination') DESC,
    count(DISTINCT scanner) FILTER (verdict = 'malicious') DESC,
    count(DISTINCT scanner) FILTER (verdict <> 'benign') DESC,
    max(answers.score) FILTER (is_selected) DESC NULLS LAST,
    unit_id;
