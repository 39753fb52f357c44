-- The tables of format 1. They hold what was planned and what scanners said.
-- Times are UTC. NULL is unknown, never zero.

CREATE TABLE skillbench AS SELECT 1 AS format;

-- How far each journal has been folded. It changes in the same transaction as the rows,
-- so no scan is stored twice.
CREATE TABLE journals (name VARCHAR NOT NULL, folded_bytes BIGINT NOT NULL);

CREATE TABLE run_records (run_id VARCHAR NOT NULL, record JSON NOT NULL);

CREATE TABLE units (
    run_id VARCHAR NOT NULL,
    unit_id VARCHAR NOT NULL,
    label VARCHAR NOT NULL,
    facets MAP(VARCHAR, VARCHAR[]) NOT NULL,
    digest VARCHAR,
    files BIGINT,
    size BIGINT,
    label_source VARCHAR NOT NULL,
    presumed BOOLEAN NOT NULL,
    family VARCHAR,
    expect VARCHAR[] NOT NULL
);

-- A scan belongs to bytes and a scanner, not to a run, so that other runs can reuse it.
CREATE TABLE scans (
    scan_id VARCHAR NOT NULL,
    unit_id VARCHAR NOT NULL,
    repeat INTEGER NOT NULL,
    fingerprint VARCHAR NOT NULL,
    digest VARCHAR,
    staged_as VARCHAR,
    finished_at TIMESTAMP NOT NULL,
    outcome VARCHAR NOT NULL,
    reason VARCHAR,
    message VARCHAR,
    verdict VARCHAR,
    said VARCHAR,
    score DOUBLE,
    caveats VARCHAR[],
    risks VARCHAR[],
    seconds DOUBLE,
    attempts BIGINT NOT NULL,
    prompt_tokens BIGINT,
    completion_tokens BIGINT,
    cached_tokens BIGINT,
    cost DOUBLE,
    report VARCHAR
);

CREATE TABLE findings (
    scan_id VARCHAR NOT NULL,
    rule VARCHAR,
    severity VARCHAR,
    file VARCHAR,
    line BIGINT,
    message VARCHAR,
    artefact BOOLEAN NOT NULL
);

CREATE TABLE components (
    scan_id VARCHAR NOT NULL,
    path VARCHAR NOT NULL,
    type VARCHAR,
    size BIGINT,
    executable BOOLEAN
);

-- Every scan that a run made or reused. A resumed run may have several for one unit.
CREATE TABLE run_scans (
    run_id VARCHAR NOT NULL,
    unit_id VARCHAR NOT NULL,
    repeat INTEGER NOT NULL,
    scan_id VARCHAR NOT NULL,
    reused BOOLEAN NOT NULL
);
