// libpq's security settings, in a URL and in the environment, are applied or rejected.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import process from "node:process";
import { after, describe, test } from "node:test";
import { createServer as createTlsServer } from "node:tls";
import pg from "pg";
import { openStore } from "../../../stores/open.ts";
import { startPostgres } from "../../support/servers/mod.ts";
import { roundTrip } from "../helpers.ts";

const server = await startPostgres({ password: "s3cret", tls: true });
const directory = mkdtempSync(join(tmpdir(), "oncekey-"));
after(() => server.stop().then(() => rmSync(directory, { recursive: true })));

const { ca, caFile } = server;
const buildUrl = (search, parts) => Object.assign(new URL(server.url), { search }, parts).href;

const warnings = [];
process.on("warning", ({ message }) => warnings.push(message));

/** Asserts that a store at `url` works, and that the driver has emitted no warning. */
async function assertUsable(url, options) {
  await using store = await openStore(url, options);
  await roundTrip(store);
  assert.deepEqual(warnings, []);
}

const METHODS_WITHOUT_BINDING = ["trust", "password", "md5"];
await addRoles();

/** Adds a role for each method without channel binding, and one that may use SCRAM without TLS. */
async function addRoles() {
  const client = new pg.Client({ connectionString: buildUrl(""), ssl: { ca } });
  await client.connect();
  await client.query("create role relayed superuser login password 's3cret'");
  await client.query("set password_encryption = md5");
  for (const method of METHODS_WITHOUT_BINDING) {
    await client.query(`create role by_${method} superuser login password 's3cret'`);
  }
  const { rows: [{ hba_file }] } = await client.query("show hba_file");
  await client.end();

  const lines = [
    ...METHODS_WITHOUT_BINDING.map((method) => `hostssl all by_${method} 127.0.0.1/32 ${method}`),
    "host all relayed 127.0.0.1/32 scram-sha-256",
    "hostssl all all 127.0.0.1/32 scram-sha-256",
  ];
  writeFileSync(hba_file, lines.join("\n"));
  await server.kill();
  await server.start();
}

/** A relay with a trusted certificate, which terminates TLS and forwards the plaintext. */
async function startRelay() {
  const forward = (client, port) => {
    const upstream = connect({ host: "127.0.0.1", port });
    client.on("error", () => {}).on("close", () => upstream.destroy()).pipe(upstream);
    upstream.on("error", () => {}).on("close", () => client.destroy()).pipe(client);
  };
  const readPem = (name) => readFileSync(join(dirname(caFile), name), "utf8");
  const credentials = { cert: readPem("leaf.pem"), key: readPem("leaf.key") };
  const inner = createTlsServer(credentials, (client) => forward(client, server.port));
  const outer = createServer((client) =>
    client.once("data", () => {
      // This accepts the client's SSLRequest.
      client.write("S");
      forward(client, inner.address().port);
    })
  );
  for (const listener of [inner, outer]) await once(listener.listen(0, "127.0.0.1"), "listening");
  return {
    port: outer.address().port,
    [Symbol.dispose]: () => [inner, outer].forEach((listener) => listener.close()),
  };
}

/** Sets environment variables until the result is disposed. */
function setVariables(variables) {
  const originalVariables = { ...process.env };
  Object.assign(process.env, variables);
  return {
    [Symbol.dispose]() {
      for (const name of Object.keys(variables)) {
        if (name in originalVariables) process.env[name] = originalVariables[name];
        else delete process.env[name];
      }
    },
  };
}

describe("channel_binding=require", () => {
  const NOT_OFFERED = /channel_binding=require.*does not offer/;

  test("accepts a server that offers channel binding", async () => {
    await assertUsable(buildUrl("sslmode=require&channel_binding=require"), { ca });
    await assertUsable(buildUrl(`channel_binding=require&sslrootcert=${caFile}`));
  });

  test("enables TLS", async () => {
    await assert.rejects(openStore(buildUrl("channel_binding=require")), /private CA/);
  });

  test("is rejected with sslmode=disable", async () => {
    const url = buildUrl("channel_binding=require&sslmode=disable");
    await assert.rejects(openStore(url), /contradicts a URL that turns TLS off/);
  });

  test("rejects a relay that terminates TLS", async () => {
    using relay = await startRelay();
    const parts = { username: "relayed", port: relay.port };
    await assertUsable(buildUrl("", parts), { ca });
    await assert.rejects(
      openStore(buildUrl("channel_binding=require", parts), { ca }),
      NOT_OFFERED,
    );
  });

  for (const method of METHODS_WITHOUT_BINDING) {
    const parts = { username: `by_${method}` };

    test(`rejects the method ${method}, which channel_binding=prefer accepts`, async () => {
      await assertUsable(buildUrl("channel_binding=prefer", parts), { ca });
      const url = buildUrl("channel_binding=require", parts);
      await assert.rejects(openStore(url, { ca }), NOT_OFFERED);
    });

    test(`as PGCHANNELBINDING, rejects the method ${method}`, async () => {
      using _variables = setVariables({ PGCHANNELBINDING: "require" });
      await assert.rejects(openStore(buildUrl("", parts), { ca }), NOT_OFFERED);
    });
  }
});

describe("environment variables", () => {
  test("PGSSLROOTCERT sets the CA certificate, and enables TLS", async () => {
    using _variables = setVariables({ PGSSLROOTCERT: caFile });
    await assertUsable(buildUrl("sslmode=require"));
    await assertUsable(buildUrl(""));
  });

  test("the URL and ca override PGSSLROOTCERT and PGSSLMODE", async () => {
    const missingFile = join(directory, "missing.pem");
    using _variables = setVariables({ PGSSLROOTCERT: missingFile, PGSSLMODE: "disable" });
    await assertUsable(buildUrl(`sslrootcert=${caFile}`));
    await assertUsable(buildUrl(""), { ca });
    await assert.rejects(openStore(buildUrl("sslmode=disable")), /no encryption/);
  });

  test("PGSSLCERT and PGSSLKEY are read", async () => {
    using _variables = setVariables({
      PGSSLROOTCERT: caFile,
      PGSSLKEY: join(dirname(caFile), "leaf.key"),
      PGSSLCERT: join(directory, "missing_client.pem"),
    });
    await assert.rejects(openStore(buildUrl("")), /missing_client\.pem/);
  });

  for (const [name, value] of [["PGSSLMODE", "verify_full"], ["PGSSLCRL", "revoked.pem"]]) {
    test(`${name}=${value} is rejected`, async () => {
      using _variables = setVariables({ [name]: value });
      await assert.rejects(openStore(buildUrl(""), { ca }), RegExp(`variable ${name}`));
    });
  }
});

describe("a setting in the URL that would be ignored is rejected", () => {
  const queries = [
    "sslcrl=revoked.pem",
    "sslcrldir=revoked",
    "require_auth=scram-sha-256",
    "requirepeer=postgres",
    "requiressl=1",
    "gssencmode=require",
    "sslcertmode=require",
    "ssl_min_protocol_version=TLSv1.3",
    "sslsni=0",
    "sslpassword=s3cret",
    "service=billing",
    "channel_binding=required",
    "sslrootcert=",
    "sslmode=require&sslmode=disable",
  ];
  for (const query of queries) {
    test(query, () =>
      assert.rejects(openStore(buildUrl(query), { ca }), (error) => {
        assert.ok(error.message.startsWith(`"${query.split("=")[0]}" in the store URL`), error);
        return error instanceof TypeError && !error.message.includes("s3cret");
      }));
  }
});

test("settings that match the driver's behaviour are accepted", async () => {
  await assertUsable(buildUrl("gssencmode=disable&ssl_min_protocol_version=TLSv1.2&sslsni=1"), {
    ca,
  });
});

test("ssl is an alias of sslmode", async () => {
  await assertUsable(buildUrl(`ssl=require&sslrootcert=${caFile}`));
  await assert.rejects(openStore(buildUrl("ssl=false")), /no encryption/);
});

test("an empty sslrootcert file is rejected, instead of trusting the public CAs", async () => {
  const emptyFile = join(directory, "empty.pem");
  writeFileSync(emptyFile, "");
  await assert.rejects(
    openStore(buildUrl(`sslrootcert=${emptyFile}`)),
    /sslrootcert must be .* PEM/,
  );
});
