import type { Names } from "../names.ts";

export const createTable = ({ table }: Names): string => `
create table if not exists ${table} (
  created_at timestamptz not null,
  lease_ends_at timestamptz not null,
  expires_at timestamptz not null,
  attempt integer not null,
  id bytea primary key,
  state text not null,
  fingerprint text not null,
  owner text not null,
  result text not null
);

-- Fails if an unrelated table has this name.
perform created_at, lease_ends_at, attempt, state, fingerprint, owner, result from ${table} limit 0;`;
