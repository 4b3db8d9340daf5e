// One-off calls to the servers, for set-up and for reading data without the store.

import process from "node:process";
import pg from "pg";

/** Runs one statement on a connection of its own. */
export async function sql(text: string, params: unknown[] = [], url = process.env.POSTGRES_URL) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(text, params)).rows;
  } finally {
    await client.end();
  }
}

/** Sends one command on a connection of its own. */
export async function redis(args: string[], url = process.env.REDIS_URL) {
  const { createClient } = await import("@redis/client");
  const client = await createClient({ url, RESP: 2 }).connect();
  try {
    return await client.sendCommand<unknown>(args);
  } finally {
    client.destroy();
  }
}

/** Runs one statement on a connection of its own to MySQL. */
export async function mysql(text: string, params: unknown[] = [], url = process.env.MYSQL_URL!) {
  const { createConnection } = await import("mysql2/promise");
  const connection = await createConnection(url);
  try {
    const [rows] = await connection.query(text, params);
    return rows as Record<string, unknown>[];
  } finally {
    await connection.end();
  }
}
