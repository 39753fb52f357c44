-- From format 1 to format 2.

-- The hash of the views.sql that the file's views were made from.
ALTER TABLE skillbench ADD COLUMN views VARCHAR;
