-- The measured and the expected energy of a building's meters, by hour.
CREATE TABLE building_baseline (
    site INTEGER NOT NULL,
    start_s INTEGER NOT NULL,
    variable TEXT NOT NULL,
    kwh REAL,  -- NULL if the hour is incomplete
    expected_kwh REAL NOT NULL,
    low_kwh REAL NOT NULL,
    high_kwh REAL NOT NULL,
    PRIMARY KEY (site, start_s, variable)
) WITHOUT ROWID;

-- Requests to accept one alert. habits.accept_asked counts those for all alerts of a building.
CREATE TABLE accept_request (
    site INTEGER NOT NULL,
    subject TEXT NOT NULL,
    PRIMARY KEY (site, subject)
) WITHOUT ROWID;
