-- From format 1 to format 2.

-- The hash of the views.sql that the file's views were made from.
ALTER TABLE skillbench ADD COLUMN views VARCHAR;

-- NULL where the scanner's calls did not pass through the gateway.
ALTER TABLE scans ADD COLUMN live_calls BIGINT;
ALTER TABLE scans ADD COLUMN replayed_calls BIGINT;
ALTER TABLE scans ADD COLUMN missing_calls BIGINT;
ALTER TABLE scans ADD COLUMN unmatched_calls BIGINT;
ALTER TABLE scans ADD COLUMN saved DOUBLE;
ALTER TABLE scans ADD COLUMN missing_cost DOUBLE;
ALTER TABLE scans ADD COLUMN answers VARCHAR;

-- The end of what the scanner printed, and of the traceback if it raised an exception.
ALTER TABLE scans ADD COLUMN log VARCHAR;
ALTER TABLE scans ADD COLUMN traceback VARCHAR;

-- Each call of a scan, numbered in the order in which they were asked.
CREATE TABLE calls (
    scan_id VARCHAR NOT NULL,
    number INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    request VARCHAR NOT NULL,
    served VARCHAR NOT NULL,
    reason VARCHAR,
    recording_id VARCHAR,
    tries INTEGER NOT NULL,
    seconds DOUBLE,
    prompt_tokens BIGINT,
    completion_tokens BIGINT,
    cached_tokens BIGINT,
    cost DOUBLE
);

-- A model's replies. Like a scan, a recording belongs to bytes, so that other runs can replay it.
CREATE TABLE recordings (
    recording_id VARCHAR NOT NULL,
    run_id VARCHAR,
    unit_id VARCHAR NOT NULL,
    digest VARCHAR NOT NULL,
    repeat INTEGER NOT NULL,
    request VARCHAR NOT NULL,
    occurrence INTEGER NOT NULL,
    recorded_at TIMESTAMP NOT NULL,
    prompt_tokens BIGINT,
    completion_tokens BIGINT,
    cached_tokens BIGINT,
    cost DOUBLE,
    streamed BOOLEAN NOT NULL,
    reply VARCHAR NOT NULL
);
CREATE INDEX recordings_by_digest ON recordings (digest);

-- Those that a scanner could not use, and that are never replayed.
CREATE TABLE unusable_recordings (recording_id VARCHAR NOT NULL);
