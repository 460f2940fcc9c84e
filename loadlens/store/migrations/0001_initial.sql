-- Times are Unix seconds. Each `site` column references site.key.

CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

CREATE TABLE site (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,  -- identifies the site's config entry
    timezone TEXT NOT NULL,
    pricing TEXT NOT NULL,  -- the currency and tariffs of the enqueued costs, as JSON
    closed_until_s INTEGER,
    imported_until_s INTEGER NOT NULL DEFAULT 0,
    heard_s REAL,  -- the site time of the last reading
    due_steady_s REAL,  -- the next timeout, if no message arrives before it
    meters BLOB
);

-- Raw readings, kept while late readings can still amend their buckets.
CREATE TABLE page (
    site INTEGER NOT NULL,
    stream TEXT NOT NULL,
    start_s REAL NOT NULL,
    end_s REAL NOT NULL,
    readings BLOB NOT NULL,
    UNIQUE (site, stream, start_s)
);

CREATE TABLE rejection (
    site_id TEXT NOT NULL,
    channel TEXT NOT NULL,
    reason TEXT NOT NULL,
    count INTEGER NOT NULL,
    last_wall_s REAL NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (site_id, channel, reason)
) WITHOUT ROWID;

CREATE TABLE channel_week (
    site INTEGER NOT NULL,
    week_s INTEGER NOT NULL,
    channel TEXT NOT NULL,
    hours BLOB NOT NULL,
    UNIQUE (site, week_s, channel)
);

CREATE TABLE appliance_week (
    site INTEGER NOT NULL,
    live INTEGER NOT NULL,
    week_s INTEGER NOT NULL,
    model TEXT NOT NULL,
    categories TEXT NOT NULL,
    kwh BLOB NOT NULL,
    UNIQUE (site, live, week_s)
);

CREATE TABLE appliance_total (
    site INTEGER NOT NULL,
    week_s INTEGER NOT NULL,
    category TEXT NOT NULL,
    kwh REAL NOT NULL,
    low_kwh REAL,
    high_kwh REAL,
    PRIMARY KEY (site, week_s, category)
) WITHOUT ROWID;

CREATE TABLE counter (
    site INTEGER NOT NULL,
    category TEXT NOT NULL,
    kwh REAL NOT NULL,
    published_kwh REAL NOT NULL,
    PRIMARY KEY (site, category)
) WITHOUT ROWID;

-- The features of a closed week that the appliance model uses for later weeks.
CREATE TABLE week_summary (
    site INTEGER NOT NULL,
    week_s INTEGER NOT NULL,
    summary BLOB NOT NULL,
    PRIMARY KEY (site, week_s)
) WITHOUT ROWID;

-- Home-weeks to estimate. `version` increases whenever the week's input changes again.
CREATE TABLE job (
    site INTEGER NOT NULL,
    week_s INTEGER NOT NULL,
    live_from_s INTEGER NOT NULL,
    version INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (site, week_s)
) WITHOUT ROWID;

CREATE TABLE record (
    site INTEGER NOT NULL,
    start_s INTEGER NOT NULL,
    fields BLOB NOT NULL,
    estimated BLOB,  -- the variables that were interpolated across a gap
    PRIMARY KEY (site, start_s)
) WITHOUT ROWID;

-- Changed records that the learner must count, with the version that it counted before.
CREATE TABLE record_change (
    site INTEGER NOT NULL,
    start_s INTEGER NOT NULL,
    counted BLOB,
    PRIMARY KEY (site, start_s)
) WITHOUT ROWID;

CREATE TABLE habits (
    site INTEGER PRIMARY KEY,
    accept_asked INTEGER NOT NULL DEFAULT 0,
    state BLOB
);

CREATE TABLE association (
    site INTEGER NOT NULL,
    time_s INTEGER NOT NULL,
    rule TEXT NOT NULL,
    fields BLOB NOT NULL,
    PRIMARY KEY (site, time_s, rule)
) WITHOUT ROWID;

CREATE TABLE alert (
    site INTEGER NOT NULL,
    time_s INTEGER NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    message TEXT NOT NULL,
    active INTEGER NOT NULL,
    evidence BLOB NOT NULL,
    PRIMARY KEY (site, kind, subject, time_s)
) WITHOUT ROWID;

-- Results to deliver: a measurement's points in [from_s, until_s).
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site INTEGER NOT NULL,
    measurement TEXT NOT NULL,
    from_s INTEGER NOT NULL,
    until_s INTEGER NOT NULL,
    queued_wall_s INTEGER NOT NULL
);
CREATE INDEX outbox_by_site ON outbox (site, from_s);

CREATE TABLE refused_line (
    line TEXT PRIMARY KEY,
    reason TEXT NOT NULL,
    wall_s INTEGER NOT NULL
);
