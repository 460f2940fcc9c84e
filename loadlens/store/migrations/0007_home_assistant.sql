-- Home Assistant's entity ids derived from the random MQTT client id. Existing stores keep them.
INSERT INTO meta SELECT 'home_assistant_id', value FROM meta WHERE name = 'client_id';

-- The running totals become sinks.home_assistant.totals.RunningTotals, as JSON. They include all
-- live estimates, whose blob has one 8-byte float per hour and category.
INSERT INTO meta
SELECT 'home_assistant_totals:' || site, json_object(
    'categories', json_group_array(category),
    'exact', json_object('kwh', json_group_object(category, kwh)),
    'published', json_object(
        'kwh', json_group_object(category, round(published_kwh, 4)),
        'until_s', (
            SELECT max(week_s + 3600 * (length(kwh) / 8 / json_array_length(categories)))
            FROM appliance_week WHERE appliance_week.site = counter.site AND live
        )
    )
)
FROM counter GROUP BY site;

DROP TABLE counter;
