-- The end of the last hour that a home's fault detectors have evaluated.
CREATE TABLE home_alert_cursor (
    site INTEGER PRIMARY KEY,
    checked_until_s INTEGER NOT NULL
);
-- A recomputation of existing history must not notify the faults of the past.
INSERT INTO home_alert_cursor
SELECT key, closed_until_s FROM site WHERE kind = 'home' AND closed_until_s NOT NULL;

-- The absences that users have declared on the page or by command.
CREATE TABLE away_period (
    site INTEGER NOT NULL,
    from_s INTEGER NOT NULL,
    until_s INTEGER NOT NULL,
    PRIMARY KEY (site, from_s)
) WITHOUT ROWID;
