// A store on an SQLite connection that the application already has. Each swap is one conditional
// statement, so the same design works on any SQL database.

import type { DatabaseSync } from "node:sqlite";
import {
  type Draft,
  type Expected,
  type InspectedRecord,
  type StoredRecord,
  SwapStore,
} from "@oncekey/idempotency";

/** The database's clock, in milliseconds. The clocks of several applications would disagree. */
const NOW = "cast((julianday() - 2440587.5) * 86400000 as integer)";

const SCHEMA = `
  create table if not exists records (
    id text primary key, state text, fingerprint text, owner text, attempt integer, result text,
    createdAt integer, leaseEndsAt integer, expiresAt integer
  );
  create index if not exists records_expiry on records (expiresAt)`;

const CREATE = `
  replace into records
  select :id, :state, :fingerprint, :owner, :attempt, :result,
    ${NOW}, ${NOW} + :leaseMs, ${NOW} + :leaseMs + :retentionMs
  where not exists (select 1 from records where id = :id and expiresAt > ${NOW})`;

const UPDATE = `
  update records
  set state = :state, fingerprint = :fingerprint, owner = :owner, attempt = :attempt,
    result = :result, leaseEndsAt = ${NOW} + :leaseMs, expiresAt = ${NOW} + :leaseMs + :retentionMs
  where id = :id and expiresAt > ${NOW}
    and state = :oldState and owner = :oldOwner and attempt = :oldAttempt
    and (not :mustBeLapsed or leaseEndsAt <= ${NOW})`;

const READ = `
  select state, fingerprint, owner, attempt, result, createdAt, leaseEndsAt, expiresAt,
    state = 'running' and leaseEndsAt <= ${NOW} as lapsed
  from records where id = ? and expiresAt > ${NOW}`;

const PURGE = `
  delete from records where id in (select id from records where expiresAt <= ${NOW} limit ?)`;

export class SqlStore extends SwapStore {
  readonly #database: DatabaseSync;

  constructor(database: DatabaseSync) {
    super();
    this.#database = database;
    database.exec(SCHEMA);
  }

  protected async swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined> {
    const { state, fingerprint, owner, attempt, result, leaseMs, retentionMs } = draft;
    const values = { id, state, fingerprint, owner, attempt, result, leaseMs, retentionMs };
    const { changes } = expected
      ? this.#database.prepare(UPDATE).run({
        ...values,
        oldState: expected.state,
        oldOwner: expected.owner,
        oldAttempt: expected.attempt,
        mustBeLapsed: Number(expected.lapsed),
      })
      : this.#database.prepare(CREATE).run(values);
    // This read need not be atomic with the write: if the record changes again, the next swap fails too.
    return changes ? draft : await this.inspect(id);
  }

  inspect(id: string): Promise<InspectedRecord | undefined> {
    const row = this.#database.prepare(READ).get(id);
    return Promise.resolve(row && { ...row, lapsed: row.lapsed === 1 } as InspectedRecord);
  }

  purge(limit = 1000): Promise<number> {
    return Promise.resolve(Number(this.#database.prepare(PURGE).run(limit).changes));
  }
}
