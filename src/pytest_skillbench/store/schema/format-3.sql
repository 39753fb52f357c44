-- Takes the tables from format 2 to format 3.

-- As the request names it. NULL in earlier formats.
ALTER TABLE calls ADD COLUMN model VARCHAR;
