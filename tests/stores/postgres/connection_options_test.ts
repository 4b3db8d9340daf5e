// Dedicated connections have the credentials, the session and the TLS of the application's pool.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { after, describe, test } from "node:test";
import pg from "pg";
import postgres4 from "postgres";
import postgres3 from "postgres-3";
import { getConnections } from "../../../stores/postgres/adapters.ts";
import { fromBunSql, fromPg, fromPostgresJs } from "../../../stores/postgres/mod.ts";
import { startPostgres } from "../../support/servers/mod.ts";
import { POSTGRES_URL } from "../../support/stores.ts";
import { assertProcessExits } from "../drivers/full_pool.ts";
import { POSTGRES_DRIVERS } from "../drivers/list.ts";

const PASSWORD = "p@ss word";
const ROLE = "pg_monitor";
const server = await startPostgres({ tls: true, password: PASSWORD });
after(() => server.stop());

const { ca, caFile } = server;
const SETTINGS = {
  host: "127.0.0.1",
  port: server.port,
  user: "postgres",
  database: "postgres",
  password: PASSWORD,
  ssl: { ca },
};
const UNTRUSTED = /certificate|UnknownIssuer/;

/** Evaluates `expression` on a dedicated connection of the pool that `query` adapts. */
async function evaluate(query, expression = "current_user") {
  const connections = getConnections(query);
  try {
    const [row] = await connections.small(`select (${expression})::text as value`, []);
    return row.value;
  } finally {
    connections.closeIdle();
  }
}

describe("pg", () => {
  const adapt = (options) => fromPg(new pg.Pool({ ...SETTINGS, ...options }));

  test("the password function is called for each connection", async () => {
    const passwords = ["expired", PASSWORD];
    const query = adapt({ password: () => Promise.resolve(passwords.shift()) });
    await assert.rejects(evaluate(query), /password authentication failed/);
    assert.equal(await evaluate(query), "postgres");
  });

  test("onConnect sets the role", async () => {
    const onConnect = (client) => client.query(`set role ${ROLE}`);
    assert.equal(await evaluate(adapt({ onConnect })), ROLE);
  });

  test("a connect listener sets the role", async () => {
    const pool = new pg.Pool(SETTINGS).on("connect", (client) => client.query(`set role ${ROLE}`));
    assert.equal(await evaluate(fromPg(pool)), ROLE);
  });

  test("the pool's Client class is used", async () => {
    class Client extends pg.Client {
      constructor(options) {
        super({ ...options, password: PASSWORD, application_name: "custom" });
      }
    }
    const pool = new pg.Pool({ ...SETTINGS, Client });
    assert.equal(await evaluate(fromPg(pool), "current_setting('application_name')"), "custom");
  });

  test("a pool that hides its Client class gets the bundled one", async () => {
    const pool = Object.assign(new pg.Pool(SETTINGS), { Client: undefined });
    assert.equal(await evaluate(fromPg(pool)), "postgres");
  });

  test("verify rejects a connection", async () => {
    const verify = (_client, done) => done(new Error("wrong server"));
    await assert.rejects(evaluate(adapt({ verify })), /wrong server/);
  });

  test("an untrusted certificate is rejected", async () => {
    await assert.rejects(evaluate(adapt({ ssl: true })), UNTRUSTED);
  });
});

for (const { name } of POSTGRES_DRIVERS.filter(({ name }) => name !== "pg client")) {
  test(`a TLS connection for ${name} does not keep the process alive`, async () => {
    const query = name === "pg pool" ? `sslrootcert=${caFile}` : "sslmode=require";
    await assertProcessExits(name, server.url.replace(/\?.*/, `?${query}`), "public");
  });
}

for (const [name, postgres] of [["postgres.js 4", postgres4], ["postgres.js 3", postgres3]]) {
  describe(name, () => {
    const adapt = (options) => fromPostgresJs(postgres({ ...SETTINGS, ...options }));

    test("the password function is called for each connection", async () => {
      const passwords = ["expired", PASSWORD];
      const query = adapt({ password: () => Promise.resolve(passwords.shift()) });
      await assert.rejects(evaluate(query), /password authentication failed/);
      assert.equal(await evaluate(query), "postgres");
    });

    test("startup parameters set the role and other settings", async () => {
      const query = adapt({ connection: { role: ROLE, "app.tenant": "a b\\c" } });
      assert.equal(await evaluate(query), ROLE);
      assert.equal(await evaluate(query, "current_setting('app.tenant')"), "a b\\c");
    });

    for (const ssl of [true, "verify-full", {}]) {
      test(`ssl: ${JSON.stringify(ssl)} rejects an untrusted certificate`, async () => {
        await assert.rejects(evaluate(adapt({ ssl })), UNTRUSTED);
      });
    }

    test("the certificate must match ssl.servername", async () => {
      await assert.rejects(
        evaluate(adapt({ ssl: { ca, servername: "other.test" } })),
        /other\.test/,
      );
    });

    for (const ssl of ["require", "prefer"]) {
      test(`ssl: "${ssl}" uses TLS without verification`, async () => {
        assert.equal(await evaluate(adapt({ ssl })), "postgres");
      });
    }

    test('only ssl: "prefer" accepts a server without TLS', async () => {
      const adaptPlain = (ssl) => fromPostgresJs(postgres(POSTGRES_URL, { ssl }));
      assert.equal(await evaluate(adaptPlain("prefer"), "1"), "1");
      await assert.rejects(evaluate(adaptPlain("require")), /does not support SSL/);
    });

    test("the socket option opens the socket", async () => {
      let socketCount = 0;
      async function socket() {
        socketCount++;
        const opened = connect(server.port, "127.0.0.1");
        await once(opened, "connect");
        return opened;
      }
      assert.equal(await evaluate(adapt({ socket })), "postgres");
      assert.equal(socketCount, 1);
    });

    test("of several hosts, one that fails is skipped", async () => {
      // The first has no TLS.
      const hosts = { host: ["127.0.0.1", "127.0.0.1"] };
      const port = [Number(new URL(POSTGRES_URL).port), server.port];
      assert.equal(
        await evaluate(adapt({ ...hosts, port }), "inet_server_port()"),
        `${server.port}`,
      );
    });

    test("of several hosts, a read-only one is not used", async () => {
      const hosts = { host: ["127.0.0.1", "127.0.0.1"], port: [server.port, server.port] };
      const connection = { default_transaction_read_only: true };
      await assert.rejects(evaluate(adapt({ ...hosts, connection })), /read-only/);
    });
  });
}

describe("the security options of postgres.js 4", () => {
  const adapt = (options) => fromPostgresJs(postgres4({ ...SETTINGS, ...options }));
  const adaptTrusting = (options) => fromPostgresJs(postgres4(POSTGRES_URL, options));

  test("channel_binding: require accepts only a server that offers it", async () => {
    const options = { channel_binding: "require" };
    assert.equal(await evaluate(adapt(options)), "postgres");
    await assert.rejects(evaluate(adaptTrusting(options)), /channel_binding/);
  });

  test("require_auth accepts the methods that it allows", async () => {
    for (const require_auth of ["md5, scram-sha-256", "!password"]) {
      assert.equal(await evaluate(adapt({ require_auth })), "postgres");
    }
  });

  test("require_auth rejects other methods", async () => {
    for (const require_auth of ["md5", "!scram-sha-256"]) {
      await assert.rejects(evaluate(adapt({ require_auth })), /method is "scram-sha-256"/);
    }
    await assert.rejects(evaluate(adaptTrusting({ require_auth: "md5" })), /method is "none"/);
  });
});

if (globalThis.Bun) {
  describe("Bun.SQL", () => {
    const { ssl, ...settings } = SETTINGS;
    const url = server.url.replace(/:[^:]*@/, "@");
    const adapt = (options) => fromBunSql(new Bun.SQL({ url, ...settings, tls: ssl, ...options }));

    test("the password function is called for each connection", async () => {
      let password = "expired";
      const query = adapt({ password: () => Promise.resolve(password) });
      await assert.rejects(evaluate(query), /password authentication failed/);
      password = PASSWORD;
      assert.equal(await evaluate(query), "postgres");
    });

    test("startup parameters set the role", async () => {
      assert.equal(await evaluate(adapt({ connection: { role: ROLE } })), ROLE);
    });

    test("an untrusted certificate is rejected", async () => {
      await assert.rejects(evaluate(fromBunSql(new Bun.SQL(server.url))), UNTRUSTED);
    });
  });
}
