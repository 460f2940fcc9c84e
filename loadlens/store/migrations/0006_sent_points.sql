-- What InfluxDB was sent, one row per site, measurement and UTC day.
CREATE TABLE sent_points (
    site INTEGER NOT NULL,
    measurement TEXT NOT NULL,
    end_s INTEGER NOT NULL,  -- the end of the day
    points BLOB NOT NULL,
    UNIQUE (site, measurement, end_s)
);

-- The range of each site's results that InfluxDB was sent before sent_points existed.
CREATE TABLE untracked_history (
    site INTEGER PRIMARY KEY,
    from_s INTEGER NOT NULL,
    until_s INTEGER NOT NULL,
    pricing TEXT NOT NULL  -- site.pricing of the costs that were sent
);
INSERT INTO untracked_history
SELECT
    key,
    coalesce(
        (SELECT min(week_s) FROM channel_week WHERE site = key),
        (SELECT min(start_s) FROM record WHERE site = key),
        closed_until_s
    ),
    closed_until_s,
    pricing
FROM site
WHERE closed_until_s NOT NULL AND EXISTS (SELECT 1 FROM sink WHERE name = 'influxdb');

-- 1 replaces even the points that the destination has in a better version.
ALTER TABLE outbox ADD COLUMN forced INTEGER NOT NULL DEFAULT 0;
