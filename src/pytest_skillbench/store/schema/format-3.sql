-- Takes the tables from format 2 to format 3.

-- As the request names it. NULL in earlier formats.
ALTER TABLE calls ADD COLUMN model VARCHAR;

-- It also holds unlabelled units and variants. The view units leaves those out.
ALTER TABLE units RENAME TO planned_units;
-- The name of the change that made a variant, and the id of the unit that it was made from.
ALTER TABLE planned_units ADD COLUMN variant VARCHAR;
ALTER TABLE planned_units ADD COLUMN original VARCHAR;

-- The scans from which a combination's scan was derived, numbered in the order of asking.
CREATE TABLE member_scans (
    scan_id VARCHAR NOT NULL,
    number INTEGER NOT NULL,
    member VARCHAR NOT NULL,
    member_scan_id VARCHAR NOT NULL,
    reused BOOLEAN NOT NULL
);

-- A scan's result without one rule, or with rule NULL without none. It is added when first needed.
CREATE TABLE rescored (
    scan_id VARCHAR NOT NULL,
    rule VARCHAR,
    verdict VARCHAR,
    score DOUBLE,
    estimate BOOLEAN NOT NULL
);
