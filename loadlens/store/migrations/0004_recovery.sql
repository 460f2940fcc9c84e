-- Periods whose readings were lost because the store was replaced by an older copy.
CREATE TABLE restore_gap (
    site INTEGER NOT NULL,
    from_s INTEGER NOT NULL,
    backup_heard_s REAL NOT NULL,  -- site.heard_s at the restore
    until_s INTEGER,  -- NULL until the site's next reading
    PRIMARY KEY (site, from_s)
) WITHOUT ROWID;

-- Meter state and journal pages that could not be decoded.
CREATE TABLE quarantine (
    site INTEGER NOT NULL,
    wall_s REAL NOT NULL,
    subject TEXT NOT NULL,
    content BLOB
);
