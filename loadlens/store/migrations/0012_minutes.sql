-- The minutes of a home's hours, in blocks of half a UTC day.
CREATE TABLE channel_minutes (
    site INTEGER NOT NULL,
    block_s INTEGER NOT NULL,
    channel TEXT NOT NULL,
    minutes BLOB NOT NULL,
    UNIQUE (site, block_s, channel)
);
