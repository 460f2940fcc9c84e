-- A record of `WEEK_DTYPE` for each closed week of a home.
CREATE TABLE week_statistics (
    site INTEGER NOT NULL,
    week_s INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (site, week_s)
) WITHOUT ROWID;

-- The statistics of a home's last year by which the site list filters. Unknown ones have no row.
CREATE TABLE home_statistic (
    site INTEGER NOT NULL,
    name TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (site, name)
) WITHOUT ROWID;
