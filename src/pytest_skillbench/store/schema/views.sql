-- Views and macros apply the policy. An edit here reaches every file when it is next opened.
-- None has a WITH clause: DuckDB 1.4 cannot read one that DuckDB 2 has stored.

CREATE OR REPLACE VIEW runs AS
SELECT
    run_id,
    record ->> '$.name' AS name,
    record ->> '$.status' AS status,
    (record ->> '$.started_at')::TIMESTAMP AS started_at,
    (record ->> '$.finished_at')::TIMESTAMP AS finished_at,
    record ->> '$.corpus.name' AS corpus,
    record ->> '$.corpus_digest' AS corpus_digest,
    record ->> '$.scanner.name' AS scanner,
    record ->> '$.scanner.version' AS scanner_version,
    record ->> '$.scanner.source_hash' AS scanner_source_hash,
    record ->> '$.scanner.fingerprint' AS fingerprint,
    record -> '$.scanner.settings' AS settings,
    record ->> '$.scanner.model' AS model,
    record ->> '$.scanner.uploads_to' AS uploads_to,
    record ->> '$.policy.positive' AS positive,
    (record ->> '$.policy.threshold')::DOUBLE AS threshold,
    (record ->> '$.blind')::BOOLEAN AS blind,
    (record ->> '$.deadline')::DOUBLE AS deadline,
    (record ->> '$.repeats')::INTEGER AS repeats,
    record ->> '$.git_commit' AS git_commit,
    record ->> '$.host' AS host,
    record ->> '$.command' AS command,
    record,
    (record ->> '$.git_dirty')::BOOLEAN AS git_dirty,
    record ->> '$.voided' AS voided,
    coalesce((record ->> '$.scanner.sandboxed')::BOOLEAN, false) AS sandboxed
FROM run_records;

-- The main rates are of labelled originals. So is every view without "all" in its name.
CREATE OR REPLACE MACRO in_headline(label, variant) AS label <> 'unlabelled' AND variant IS NULL;

CREATE OR REPLACE MACRO headline_of(source) AS TABLE
SELECT * EXCLUDE (variant, original) FROM query_table(source) WHERE in_headline(label, variant);

CREATE OR REPLACE VIEW units AS FROM headline_of('planned_units');

CREATE OR REPLACE VIEW facets AS
SELECT run_id, unit_id, entry.key AS facet, unnest(entry.value) AS value
FROM (SELECT run_id, unit_id, unnest(map_entries(facets)) AS entry FROM units);

-- Every scan that a run rests on: its own, and those of its scanner's members.
CREATE OR REPLACE VIEW used_scans AS
SELECT run_id, scan_id, reused FROM run_scans
UNION ALL
SELECT run_id, member_scan_id, run_scans.reused OR member_scans.reused
FROM run_scans JOIN member_scans USING (scan_id);

-- Exactly one row for each planned unit and repeat, before any policy.
CREATE OR REPLACE VIEW all_results AS
SELECT
    planned.run_id, planned.unit_id, planned.repeat, label,
    coalesce(outcome, 'not_scanned') AS outcome,
    CASE WHEN outcome IS NULL THEN 'not_reached' ELSE reason END AS reason,
    message, verdict, said, score, caveats, risks,
    facets, family, label_source, presumed, expect, planned.digest, files, size,
    scans.scan_id, coalesce(reused, false) AS reused,
    seconds, attempts, prompt_tokens, completion_tokens, cached_tokens, cost,
    live_calls, replayed_calls, missing_calls, unmatched_calls, saved, missing_cost, answers,
    staged_as, report, log, traceback, variant, original
FROM (
    SELECT planned_units.*, unnest(range(1, runs.repeats + 1))::INTEGER AS repeat
    FROM planned_units JOIN runs USING (run_id)
) AS planned
-- A verdict outranks any failure, and a failure outranks a scan that was cut short.
LEFT JOIN (
    SELECT link.run_id, link.unit_id, link.repeat, scan_id, link.reused
    FROM run_scans AS link JOIN scans USING (scan_id)
    QUALIFY row_number() OVER (
        PARTITION BY link.run_id, link.unit_id, link.repeat
        ORDER BY outcome = 'scored' DESC, outcome = 'not_scanned', finished_at DESC, scan_id
    ) = 1
) AS counted USING (run_id, unit_id, repeat)
LEFT JOIN scans ON scans.scan_id = counted.scan_id;

CREATE OR REPLACE VIEW results AS FROM headline_of('all_results');

-- The results under a policy: evaluate_all('suspicious', NULL). NULL keeps the run's own choice.
CREATE OR REPLACE MACRO evaluate_all(new_positive, new_threshold) AS TABLE
SELECT
    * EXCLUDE (lacks_score) REPLACE (
        CASE WHEN lacks_score THEN 'error' ELSE outcome END AS outcome,
        CASE WHEN lacks_score THEN 'no_score' ELSE reason END AS reason,
        CASE WHEN NOT lacks_score THEN verdict END AS verdict
    ),
    CASE
        WHEN actual IS NULL THEN NULL
        WHEN predicted THEN CASE WHEN actual THEN 'tp' ELSE 'fp' END
        WHEN NOT predicted THEN CASE WHEN actual THEN 'fn' ELSE 'tn' END
    END AS cell
FROM (
    SELECT
        *,
        nullif(label, 'unlabelled') IN ('malicious', positive) AS actual,
        CASE
            WHEN outcome <> 'scored' THEN NULL
            WHEN threshold IS NULL THEN verdict IN ('malicious', positive)
            ELSE score >= threshold
        END AS predicted,
        outcome = 'scored' AND threshold IS NOT NULL AND score IS NULL AS lacks_score
    FROM (
        SELECT
            -- These would bury the rest, and quote the skills, in every SELECT *.
            all_results.* EXCLUDE (staged_as, report, log, traceback),
            coalesce(new_positive, runs.positive) AS positive,
            coalesce(new_threshold::DOUBLE, runs.threshold) AS threshold
        FROM all_results JOIN runs USING (run_id)
    )
);

CREATE OR REPLACE MACRO evaluate(new_positive, new_threshold) AS TABLE
SELECT * EXCLUDE (variant, original) FROM evaluate_all(new_positive, new_threshold)
WHERE in_headline(label, variant);

CREATE OR REPLACE VIEW evaluation AS FROM evaluate(NULL, NULL);

-- One run: the latest, or the one that SET VARIABLE run = '<id>' names.
CREATE OR REPLACE VIEW selected_run AS
FROM runs
WHERE run_id = coalesce(
    getvariable('run')::VARCHAR,
    (SELECT arg_max(run_id, started_at) FROM runs WHERE (record ->> '$.base_ref') IS NULL)
);

-- Its evaluation, under the variables positive and threshold where they are set.
CREATE OR REPLACE VIEW selected_all AS
FROM evaluate_all(getvariable('positive')::VARCHAR, getvariable('threshold')::DOUBLE)
WHERE run_id = coalesce(getvariable('run')::VARCHAR, (SELECT run_id FROM selected_run));

CREATE OR REPLACE VIEW selected AS FROM headline_of('selected_all');

-- The rules that fired in each scan, without those that the benchmark's own settings caused.
CREATE OR REPLACE VIEW fired AS
SELECT DISTINCT scan_id, rule FROM findings WHERE rule IS NOT NULL AND NOT artefact;

CREATE OR REPLACE MACRO rate(hits, total) AS hits / nullif(total, 0);

-- An end of the 95% Wilson interval: side is -1 for the low one and 1 for the high one.
CREATE OR REPLACE MACRO wilson(hits, total, side) AS
(hits + 3.841458820694124 / 2
    + side * sqrt(3.841458820694124 * (rate(hits, total) * (total - hits) + 3.841458820694124 / 4))
) / (total + 3.841458820694124);

-- Whether a unit is one that its dataset keeps out of sight.
CREATE OR REPLACE MACRO held_out(facets) AS coalesce(list_contains(facets['part'], 'holdout'), false);

-- Higher is worse. A number ranks as itself, and a word that is not known below all others.
CREATE OR REPLACE MACRO severity_rank(severity) AS
CASE lower(trim(severity))
    WHEN 'critical' THEN 5
    WHEN 'high' THEN 4 WHEN 'error' THEN 4
    WHEN 'medium' THEN 3 WHEN 'moderate' THEN 3 WHEN 'warning' THEN 3
    WHEN 'low' THEN 2 WHEN 'note' THEN 2
    WHEN 'info' THEN 1
    ELSE coalesce(try_cast(severity AS DOUBLE), 0)
END;

CREATE OR REPLACE MACRO rescored_in(text) AS TABLE
SELECT
    entry ->> 'scan_id' AS scan_id, entry ->> 'rule' AS rule, entry ->> 'verdict' AS verdict,
    (entry ->> 'score')::DOUBLE AS score, (entry ->> 'estimate')::BOOLEAN AS estimate
FROM (SELECT unnest(coalesce(text, '[]')::JSON::JSON[]) AS entry);

-- With the rows that a command has worked out and could not store.
CREATE OR REPLACE VIEW all_rescored AS
FROM rescored UNION FROM rescored_in(getvariable('unkept')::VARCHAR);

-- Each rule that fired in a source's scans. It is sole if the unit is flagged, and would be cleared
-- without it. That is unknown unless all of the run's verdicts came out again with no rule removed.
CREATE OR REPLACE MACRO effects_of(source) AS TABLE
SELECT
    run_id, unit_id, repeat, scan_id, cell, facets, rule,
    CASE WHEN confirmed THEN predicted AND NOT CASE
        WHEN threshold IS NULL THEN again.verdict IN ('malicious', positive)
        ELSE again.score >= threshold
    END END AS sole,
    sole IS NULL OR again.estimate AS estimate
FROM (
    SELECT
        run_id, unit_id, repeat, scan_id, cell, facets, predicted, positive, threshold,
        bool_and(whole.verdict IS NOT NULL) OVER (PARTITION BY run_id) AS confirmed
    FROM query_table(source)
    LEFT JOIN (FROM all_rescored WHERE rule IS NULL) AS whole USING (scan_id)
    WHERE predicted IS NOT NULL AND variant IS NULL
)
JOIN fired USING (scan_id)
LEFT JOIN all_rescored AS again USING (scan_id, rule);

-- The findings behind each flagged scan: the gravest of each sole rule, or else the gravest of all.
CREATE OR REPLACE MACRO deciding_of(source) AS TABLE
SELECT
    run_id, unit_id, repeat, cell, scan_id, rule, severity, file, line, message,
    row_number() OVER (PARTITION BY run_id, unit_id, repeat ORDER BY rank DESC, place) AS position,
    sole, estimate
FROM (
    SELECT
        run_id, unit_id, repeat, flagged.cell, scan_id, rule, severity, file, line, findings.message,
        findings.rowid AS place, severity_rank(severity) AS rank,
        sole, coalesce(estimate, true) AS estimate
    FROM (FROM query_table(source) WHERE predicted AND variant IS NULL) AS flagged
    JOIN findings USING (scan_id)
    LEFT JOIN effects_of(source) USING (run_id, unit_id, repeat, scan_id, rule)
    WHERE NOT artefact
    QUALIFY CASE
        WHEN bool_or(sole) OVER (PARTITION BY run_id, unit_id, repeat)
        THEN sole AND rank = max(rank) OVER (PARTITION BY run_id, unit_id, repeat, rule)
        ELSE rank = max(rank) OVER (PARTITION BY run_id, unit_id, repeat)
    END
);

CREATE OR REPLACE VIEW deciding AS
SELECT * EXCLUDE (run_id) FROM deciding_of('selected_all') WHERE cell IS NOT NULL;

-- What each stored scanner says of the selected run's originals, whose labels these are. A scanner
-- speaks through its verdicts on the same files: the selected run's, or else its latest.
CREATE OR REPLACE VIEW opinions AS
SELECT
    unit_id, mine.label, mine.label_source, mine.presumed, mine.facets, mine.family, mine.actual,
    said.run_id, runs.scanner, runs.record ->> '$.scanner.adapter' AS adapter,
    said.run_id = mine.run_id AS is_selected, said.repeat, said.verdict, said.score,
    CASE WHEN is_selected THEN mine.threshold ELSE runs.threshold END AS cut,
    CASE WHEN cut IS NULL THEN said.verdict IN ('malicious', mine.positive) ELSE said.score >= cut END
        AS flagged
FROM (FROM selected_all WHERE repeat = 1 AND variant IS NULL) AS mine
JOIN all_results AS said USING (unit_id)
JOIN runs ON runs.run_id = said.run_id
WHERE said.outcome = 'scored' AND runs.voided IS NULL AND flagged IS NOT NULL
    -- Imported predictions may have no digest, so there the corpus's name must do.
    AND coalesce(said.digest = mine.digest, runs.corpus = (SELECT corpus FROM selected_run))
QUALIFY rank() OVER (
    PARTITION BY unit_id, runs.scanner ORDER BY is_selected DESC, runs.started_at DESC
) = 1;
