-- Queues churn in one corner of the table, and a scan there steps over every dead row. So vacuum
-- comes after few changes, always cleans the index, and never locks the table to truncate it.
-- Free space in each page lets a record be replaced without touching the index.
CREATE TABLE fermata_records (
    key bytea PRIMARY KEY,
    stamp bigint NOT NULL,
    value bytea NOT NULL
) WITH (
    fillfactor = 85,
    autovacuum_vacuum_threshold = 2000,
    autovacuum_vacuum_scale_factor = 0.002,
    autovacuum_vacuum_cost_limit = 1000,
    vacuum_index_cleanup = true,
    vacuum_truncate = false
);

-- Commits a batch of numbered writes, and returns the numbers of those whose guards failed.
-- No write in a batch changes a key that another one guards or changes. A null stamp stands for
-- an absent record.
CREATE FUNCTION fermata_write(
    locks integer[], exclusive boolean[],
    guard_writes integer[], guard_keys bytea[], guard_stamps bigint[],
    change_writes integer[], change_keys bytea[], change_stamps bigint[], change_values bytea[]
) RETURNS integer[] LANGUAGE plpgsql AS $function$
DECLARE
    conflicts integer[];
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;

    -- An absent row cannot be locked, so keys are, by hash. Every store takes its locks in
    -- ascending order, which rules out a deadlock.
    PERFORM CASE WHEN l.exclusive THEN pg_advisory_xact_lock(1718776433, l.id)
                 ELSE pg_advisory_xact_lock_shared(1718776433, l.id) END
    FROM unnest(locks, exclusive) AS l (id, exclusive);

    conflicts := ARRAY(
        SELECT g.write FROM unnest(guard_writes, guard_keys, guard_stamps) AS g (write, key, stamp)
        WHERE g.stamp IS DISTINCT FROM (SELECT r.stamp FROM fermata_records r WHERE r.key = g.key)
    );

    IF array_position(change_stamps, NULL) IS NOT NULL THEN
        DELETE FROM fermata_records WHERE key = ANY (ARRAY(
            SELECT c.key
            FROM unnest(change_writes, change_keys, change_stamps) AS c (write, key, stamp)
            WHERE c.stamp IS NULL AND c.write <> ALL (conflicts)
        ));
    END IF;

    INSERT INTO fermata_records (key, stamp, value)
    SELECT c.key, c.stamp, c.value
    FROM unnest(change_writes, change_keys, change_stamps, change_values)
        AS c (write, key, stamp, value)
    WHERE c.stamp IS NOT NULL AND c.write <> ALL (conflicts)
    ON CONFLICT (key) DO UPDATE SET stamp = excluded.stamp, value = excluded.value;

    RETURN conflicts;
END
$function$;
