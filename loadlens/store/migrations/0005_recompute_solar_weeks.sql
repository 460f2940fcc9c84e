-- Earlier versions omitted the hours with an unmetered flow, or counted exported energy as load.
-- Recompute the final estimates of every week with such a channel. `live_from_s` is after the end
-- of the week, so that the live estimates stay as they were published.
INSERT INTO job (site, week_s, live_from_s)
SELECT DISTINCT site, week_s, week_s + 169 * 3600
FROM channel_week JOIN appliance_week USING (site, week_s)
WHERE channel IN ('solar', 'export', 'battery') AND NOT live
ON CONFLICT DO NOTHING;
