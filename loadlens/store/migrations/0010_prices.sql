-- The values of price feeds, by disjoint intervals of Unix time.
CREATE TABLE price (
    series TEXT NOT NULL,  -- identifies the topic or file
    start_s INTEGER NOT NULL,
    end_s INTEGER NOT NULL,
    value REAL NOT NULL,  -- as published
    scale REAL NOT NULL,  -- the detected factor from `value` to the currency per kWh
    PRIMARY KEY (series, start_s)
) WITHOUT ROWID;

-- The costs of homes with a battery were wrong. A changed `pricing` sends them again.
UPDATE site SET pricing = pricing || ' '
WHERE instr(pricing, '"tariffs":') AND EXISTS (
    SELECT 1 FROM channel_week WHERE site = key AND channel = 'battery'
);
