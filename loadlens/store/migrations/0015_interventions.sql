-- The changes to a building that users have marked. They cannot be recomputed.
CREATE TABLE intervention (
    site INTEGER NOT NULL,
    day TEXT NOT NULL,  -- the local date, in ISO 8601
    name TEXT NOT NULL,
    PRIMARY KEY (site, day)
) WITHOUT ROWID;
