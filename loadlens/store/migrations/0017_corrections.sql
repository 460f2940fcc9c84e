-- Users' corrections of a home's estimates. Retention never deletes them, and no id is reused.
CREATE TABLE correction (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site INTEGER NOT NULL,
    start_s INTEGER NOT NULL,
    appliance TEXT NOT NULL,
    replaced TEXT,  -- NULL for a marked span
    profile BLOB NOT NULL  -- little-endian float32 kW for each minute
);
CREATE INDEX correction_by_site ON correction (site);

-- The result of the last attempt to adapt a home's model.
CREATE TABLE adaptation (
    site INTEGER PRIMARY KEY,
    inputs TEXT NOT NULL,  -- describes the labels and settings that it used
    initial_model TEXT NOT NULL,
    model TEXT,  -- NULL if no change helped
    categories TEXT NOT NULL,  -- JSON list of those that changed
    error_ratio REAL,  -- on held-out labels, adapted over initial
    adapters BLOB  -- NumPy archive
);
