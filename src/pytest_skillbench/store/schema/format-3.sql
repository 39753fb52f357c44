-- Takes the tables from format 2 to format 3.

-- As the request names it. NULL in earlier formats.
ALTER TABLE calls ADD COLUMN model VARCHAR;

-- It also holds unlabelled units and variants. The view units leaves those out.
ALTER TABLE units RENAME TO planned_units;
-- The name of the change that made a variant, and the id of the unit that it was made from.
ALTER TABLE planned_units ADD COLUMN variant VARCHAR;
ALTER TABLE planned_units ADD COLUMN original VARCHAR;
