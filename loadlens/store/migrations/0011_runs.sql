-- Appliance runs that have ended. `week_s` is the start of the local week that contains `start_s`.
CREATE TABLE run (
    site INTEGER NOT NULL,
    week_s INTEGER NOT NULL,
    start_s INTEGER NOT NULL,
    appliance TEXT NOT NULL,
    end_s INTEGER NOT NULL,
    kwh REAL NOT NULL,
    peak_kw REAL NOT NULL,
    confidence REAL NOT NULL,
    profile BLOB NOT NULL,  -- zlib; one byte per minute, in 255ths of peak_kw
    PRIMARY KEY (site, week_s, start_s, appliance)
) WITHOUT ROWID;

-- The model and settings from which a home's stored estimates were computed.
CREATE TABLE estimation (
    site INTEGER PRIMARY KEY,
    fingerprint TEXT NOT NULL,  -- empty if they are unknown or mixed
    recomputation_count INTEGER NOT NULL DEFAULT 0
);
INSERT INTO estimation (site, fingerprint) SELECT DISTINCT site, '' FROM appliance_week;
