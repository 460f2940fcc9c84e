-- Events to notify. They leave the outbox at once, so that a rate limit does not hold up its cursor.
CREATE TABLE notification (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site INTEGER NOT NULL,
    event TEXT NOT NULL,  -- alert, reminder or summary
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    time_s INTEGER NOT NULL,  -- of the alert's point, the end of its snooze, or the week's start
    queued_wall_s INTEGER NOT NULL,
    UNIQUE (site, event, kind, subject, time_s)
);

CREATE TABLE notification_service (
    key TEXT PRIMARY KEY,  -- a truncated hash of the URL
    last_notification_id INTEGER NOT NULL,
    sent_wall_s BLOB NOT NULL  -- the times of the last hour's messages, as JSON
) WITHOUT ROWID;
