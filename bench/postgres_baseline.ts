// The baseline on Postgres: insert, select after a unique violation, update. It uses prepared
// statements and a pool of 10, and has no leases, no fingerprint and no index on the expiry time.

import pg from "pg";

const UNIQUE_VIOLATION = "23505";

export class PostgresBaseline {
  readonly #pool: pg.Pool;

  private constructor(pool: pg.Pool) {
    this.#pool = pool;
  }

  static async open(url: string): Promise<PostgresBaseline> {
    const pool = new pg.Pool({ connectionString: url, max: 10 });
    await pool.query(`create table if not exists baseline (
      id text primary key, status int, result text, expires_at timestamptz not null
    )`);
    return new PostgresBaseline(pool);
  }

  /** Resolves with the conflicting row, or with `undefined` if `id` is now reserved. */
  async reserve(
    id: string,
  ): Promise<{ status: number | null; result: string | null } | undefined> {
    // `pool.query` would destroy the connection after each violation.
    const client = await this.#pool.connect();
    try {
      const text = "insert into baseline values ($1, null, null, now() + interval '1 day')";
      await client.query({ name: "insert", text, values: [id] });
    } catch (error) {
      if ((error as pg.DatabaseError).code !== UNIQUE_VIOLATION) throw error;
      const text = "select status, result from baseline where id = $1";
      return (await client.query({ name: "select", text, values: [id] })).rows[0];
    } finally {
      client.release();
    }
  }

  async complete(id: string, status: number, result: string): Promise<void> {
    const text = "update baseline set status = $2, result = $3 where id = $1";
    await this.#pool.query({ name: "update", text, values: [id, status, result] });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#pool.end();
  }
}
