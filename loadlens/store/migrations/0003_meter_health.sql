-- Configured meters that have not reported yet, with the site time from which they are expected.
CREATE TABLE expected_meter (
    site INTEGER NOT NULL,
    channel TEXT NOT NULL,
    since_s REAL NOT NULL,
    PRIMARY KEY (site, channel)
) WITHOUT ROWID;

-- Rejected readings whose buckets are not closed yet, or whose alert is open.
CREATE TABLE rejection_span (
    site INTEGER NOT NULL,
    channel TEXT NOT NULL,
    from_s REAL NOT NULL,
    until_s INTEGER NOT NULL,
    rejection_count INTEGER NOT NULL,
    message TEXT NOT NULL,
    register_kwh REAL,  -- the register's value at the last mismatch with the power
    PRIMARY KEY (site, channel)
) WITHOUT ROWID;
