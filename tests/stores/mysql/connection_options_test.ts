// Dedicated connections have the TLS settings of the application's pool.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { createPool } from "mysql2";
import { fromBunSql, fromMysql2 } from "../../../stores/mysql/mod.ts";
import { startMysql } from "../../support/servers/mod.ts";
import { assertProcessExits } from "../drivers/full_pool.ts";

const server = await startMysql({ tls: true });
after(() => server.stop());
const [url] = server.url.split("?");

/** For each driver, a pool that verifies the server's certificate against `ca`. */
const ADAPTERS = {
  mysql2: (ca) => fromMysql2(createPool({ uri: url, ssl: { ca } })),
  ...globalThis.Bun && {
    "Bun.SQL": (ca) => fromBunSql(new Bun.SQL(`${url}?sslmode=verify-full`, { tls: { ca } })),
  },
};

async function getCipher({ connections }) {
  try {
    const [[, cipher]] = await connections.small("show session status like 'Ssl_cipher'", []);
    return typeof cipher === "string" ? cipher : new TextDecoder().decode(cipher);
  } finally {
    connections.closeIdle();
  }
}

for (const [name, adapt] of Object.entries(ADAPTERS)) {
  test(`${name}: the connection uses TLS`, async () => {
    assert.match(await getCipher(adapt(server.ca)), /AES|CHACHA/);
  });

  test(`${name}: an untrusted certificate is rejected`, async () => {
    await assert.rejects(getCipher(adapt(undefined)), /certificate|UnknownIssuer/);
  });
}

test("a TLS connection of mysql2 does not keep the process alive", async () => {
  const ssl = encodeURIComponent(JSON.stringify({ ca: server.ca }));
  await assertProcessExits("mysql2", `${url}?ssl=${ssl}`, "app");
});
