-- What users have entered about an alert. It cannot be recomputed, so nothing deletes it.
CREATE TABLE alert_review (
    site INTEGER NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    opened_s INTEGER NOT NULL,  -- the time_s of the alert's opening point
    acknowledged_wall_s INTEGER,
    snoozed_until_wall_s INTEGER,
    is_false INTEGER NOT NULL,
    note TEXT NOT NULL,
    PRIMARY KEY (site, kind, subject, opened_s)
) WITHOUT ROWID;
