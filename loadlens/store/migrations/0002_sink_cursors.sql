-- One outbox cursor per sink. An entry is deleted once every cursor has passed it.

CREATE TABLE sink (
    name TEXT PRIMARY KEY,
    destination TEXT NOT NULL,  -- a change of this value resets the sink
    last_entry_id INTEGER NOT NULL  -- the cursor: outbox entries up to this id are delivered
) WITHOUT ROWID;

-- NULL addresses every sink. A name addresses only that sink, as in a backfill.
ALTER TABLE outbox ADD COLUMN sink TEXT;

-- In version 1, InfluxDB was the only consumer of the outbox, and every entry was pending.
ALTER TABLE refused_line ADD COLUMN sink TEXT NOT NULL DEFAULT 'influxdb';
INSERT INTO sink SELECT 'influxdb', value, 0 FROM meta WHERE name = 'destination' AND value != '';
DELETE FROM meta WHERE name = 'destination';
