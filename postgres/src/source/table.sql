-- All that following depends on, as of one moment. It takes no lock on the table, since a
-- transaction that holds one may be waiting for this follower.
WITH RECURSIVE
  given (table_oid, column_name, object_name) AS (VALUES ($given)),
  root AS (SELECT * FROM pg_class WHERE oid = (SELECT table_oid FROM given)),
  tree AS (SELECT oid FROM root UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = oid),
  parts AS (SELECT pg_class.* FROM tree JOIN pg_class USING (oid)),
  key AS (
    SELECT a.*, a.xmin AS version FROM pg_attribute a, given
    WHERE attrelid = table_oid AND attnum > 0 AND NOT attisdropped
      AND attname IN (column_name, lower(column_name), btrim(column_name, '"'))
    ORDER BY attname = column_name DESC LIMIT 1
  ),
  types AS (
    SELECT oid, typbasetype FROM pg_type WHERE oid = (SELECT atttypid FROM key)
    UNION SELECT t.oid, t.typbasetype FROM pg_type t JOIN types ON t.oid = types.typbasetype
  )
SELECT
  root.oid::regclass AS name,
  (SELECT string_agg(format('COPY %s (%I) TO STDOUT (FORMAT binary);', oid::regclass, coalesce(attname, '')), '')
    FROM parts WHERE relkind <> 'p') AS copy_statements,
  attname AS column,
  atttypid AS type_oid,
  (SELECT format_type(oid, NULL) FROM types WHERE typbasetype = 0) AS type,
  concat_ws(' ', root.oid, root.oid::regclass, attnum, attname, atttypid, key.version,
    (SELECT md5(string_agg(concat_ws('/', oid, relfilenode, i.xmin), ' ' ORDER BY oid))
      FROM parts LEFT JOIN pg_inherits i ON inhrelid = oid),
    (SELECT concat_ws(' ', p.oid, p.xmin::text, string_agg(r.oid::text, ' ' ORDER BY r.oid))
      FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid
      WHERE pubname = object_name GROUP BY p.oid, p.xmin::text)) AS signature,
  (SELECT sum(pg_stat_get_live_tuples(oid)) FROM parts WHERE relkind = 'r') AS counted_rows,
  (SELECT sum(pg_stat_get_tuples_deleted(oid) + pg_stat_get_tuples_updated(oid)) FROM parts) AS changed_rows,
  (SELECT sum(greatest(reltuples, 0)::numeric)::bigint FROM parts WHERE relkind = 'r') AS sampled_rows,

  current_setting('wal_level') <> 'logical' AS lacks_wal_level,
  pg_is_in_recovery() AS is_standby,
  current_setting('server_encoding') = 'SQL_ASCII' AS has_no_encoding,
  root.relkind NOT IN ('r', 'p') AS is_no_table,
  attname IS NULL AS lacks_column,
  (SELECT NOT (rolreplication OR rolsuper) FROM pg_roles WHERE rolname = session_user) AS lacks_replication,
  NOT pg_has_role(root.relowner, 'USAGE') AS lacks_ownership,
  NOT has_database_privilege(current_database(), 'CREATE') AS lacks_create,
  EXISTS (SELECT FROM parts WHERE NOT has_column_privilege(oid, attname, 'SELECT')) AS lacks_select,
  EXISTS (SELECT FROM parts WHERE row_security_active(oid)) AS has_row_security,
  EXISTS (SELECT FROM parts WHERE relpersistence <> 'p' OR relkind = 'f') AS is_unlogged,
  EXISTS (SELECT FROM parts WHERE oid <> root.oid AND NOT relispartition) AS has_children,
  attgenerated <> '' AS is_generated,
  EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic) AS folds_values,
  EXISTS (
    SELECT FROM parts WHERE relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
      SELECT FROM pg_index WHERE indrelid = parts.oid AND indisvalid AND indimmediate
        AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)
    )
  ) AS lacks_identity
FROM given, root LEFT JOIN key ON true
