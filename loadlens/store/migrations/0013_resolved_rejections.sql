-- Whether the channel has delivered a reading since its last rejection for this reason.
ALTER TABLE rejection ADD COLUMN is_resolved INTEGER NOT NULL DEFAULT 0;
