// The baseline on MySQL: insert, select after a duplicate key error, update. It uses prepared
// statements and a pool of 10, and has no leases.

import assert from "node:assert/strict";
import { createPool, type QueryError, type RowDataPacket } from "mysql2/promise";
import { type Case, FINGERPRINT, RESULT } from "../store/cases.ts";

export async function createBaselineCase(stack: AsyncDisposableStack, uri: string): Promise<Case> {
  const pool = createPool({ uri, connectionLimit: 10, trace: false });
  stack.defer(() => pool.end());
  await pool.query(`create table if not exists baseline (
    id varbinary(64) primary key, fingerprint varbinary(64) not null, result longtext,
    expires_at datetime not null, index (expires_at)
  )`);

  /** Resolves with the conflicting row, or with `undefined` if `id` is now reserved. */
  async function reserve(id: string): Promise<RowDataPacket | undefined> {
    try {
      const insert = "insert into baseline values (?, ?, null, now() + interval 1 day)";
      await pool.execute(insert, [id, FINGERPRINT]);
    } catch (error) {
      if ((error as QueryError).code !== "ER_DUP_ENTRY") throw error;
      const select = "select fingerprint, result from baseline where id = ?";
      const [rows] = await pool.execute<RowDataPacket[]>(select, [id]);
      return rows[0];
    }
  }

  return {
    name: "baseline",
    async runFirst(id) {
      assert(!await reserve(id));
      await pool.execute("update baseline set result = ? where id = ?", [RESULT, id]);
    },
    runReplay: async (id) => assert((await reserve(id))?.result === RESULT),
  };
}
