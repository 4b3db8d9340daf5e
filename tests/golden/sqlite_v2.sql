CREATE TABLE oncekey_records_v1 (
        id text primary key not null,
        state text not null check (state in ('running', 'finished', 'free')),
        fingerprint text not null,
        owner text not null,
        attempt integer not null,
        created_at integer not null,
        lease_ends_at integer not null,
        expires_at integer not null,
        result text not null
      , marks text not null default '', progress text not null default '', labels text not null default '') strict;
CREATE INDEX oncekey_records_v1_expiry on oncekey_records_v1 (expires_at);
