// The tests that need their own server: global settings, TLS and outages.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { rootCertificates } from "node:tls";
import { getTransportOptions } from "../../../stores/mysql/connect.ts";
import { MysqlStore } from "../../../stores/mysql/mod.ts";
import { openStore } from "../../../stores/open.ts";
import { connect } from "../../../stores/schemes.ts";
import { assertProblem, readText, sleep, startTestServer } from "../../support/http.ts";
import { startProxy } from "../../support/proxy.ts";
import { startMysql } from "../../support/servers/mod.ts";
import { createUniqueName, mysql, MYSQL_URL } from "../../support/stores.ts";
import { openStoresInChild } from "../deployments/child_process.ts";
import { MYSQL_DRIVERS } from "../drivers/mysql.ts";
import {
  awaitAll,
  createClaim,
  retryUntilSuccess,
  roundTrip,
  runConcurrentRoundTrips,
} from "../helpers.ts";
import { createLease } from "../lease.ts";

/** The server listens here too, and its certificate does not name this address. */
const UNCERTIFIED_ADDRESS = "127.0.0.2";
const server = await startMysql({
  tls: true,
  settings: {
    max_allowed_packet: "1M",
    bind_address: `127.0.0.1,${UNCERTIFIED_ADDRESS}`,
    log_bin: "binlog",
    sync_binlog: "1",
  },
});
after(() => server.stop());
const { ca } = server;
const [url] = server.url.split("?");
const runSql = (text) => mysql(text, [], url);

const [{ version }] = await runSql("select version() as version");
const transactionReadOnly = version.includes("MariaDB") ? "tx_read_only" : "transaction_read_only";

async function listProblems(url, options = {}) {
  const backend = await connect(url, options);
  const findings = await backend.createMaintenance().diagnose().finally(() => backend.close());
  return findings.filter(({ verdict }) => verdict !== "ok")
    .map(({ verdict, check }) => `${verdict} ${check}`);
}

const PASSWORD = "p@ss/hunter2";
const secureUrl = url.replace("root", `secure:${encodeURIComponent(PASSWORD)}`);
await runSql(`create user secure@'%' identified by '${PASSWORD}' require ssl`);
await runSql("grant all on app.* to secure@'%'");

test("with ca, a user who requires TLS connects by address or by name", async () => {
  const urls = [secureUrl, secureUrl.replace("127.0.0.1", "localhost"), `${secureUrl}?ssl=true`];
  for (const storeUrl of urls) {
    await using store = await openStore(storeUrl, { ca });
    await roundTrip(store);
  }
});

test("without TLS, a user who requires it gets an error that omits the password", async () => {
  await assert.rejects(openStore(secureUrl), ({ message }) => !message.includes("hunter2"));
});

test("a certificate of an unknown CA is rejected", async () => {
  const opening = openStore(`${secureUrl}?ssl-mode=REQUIRED`);
  await assert.rejects(opening, /pass the CA certificate as "ca"/);
});

test("a certificate that does not name the host is rejected", async () => {
  const opening = openStore(secureUrl.replace("127.0.0.1", UNCERTIFIED_ADDRESS), { ca });
  await assert.rejects(opening, /does not match|not valid for|NotValidForName/);
});

test("with ca, a connection never falls back to plaintext", async () => {
  // On the shared server, MariaDB offers no TLS and MySQL a self-signed certificate.
  await assert.rejects(openStore(MYSQL_URL, { ca }), /secure connection|certificate/);
});

test("VERIFY_CA accepts a certificate of the given CA that does not name the host", async () => {
  await using store = await openStore(
    `${url.replace("127.0.0.1", UNCERTIFIED_ADDRESS)}?ssl-mode=VERIFY_CA`,
    {
      ca,
    },
  );
  await roundTrip(store);
});

test("VERIFY_CA rejects a certificate of another CA", async () => {
  const opening = openStore(`${url}?ssl-mode=VERIFY_CA`, { ca: rootCertificates[0] });
  await assert.rejects(opening, /certificate|UnknownIssuer/);
});

test("VERIFY_CA without a CA still verifies the host name", () => {
  const { ssl } = getTransportOptions(new URL(`${url}?ssl-mode=VERIFY_CA`), undefined);
  assert.equal(ssl.verifyIdentity, true);
});

for (
  const [name, value, originalValue, cause] of [
    ["read_only", "1", "0", /read-only/],
    [transactionReadOnly, "1", "0", /read-only/],
    ["binlog_format", "'STATEMENT'", "'ROW'", /binlog_format is STATEMENT/],
  ]
) {
  test(`openStore rejects a server with ${name} = ${value}`, async () => {
    await (await openStore(url)).close();
    await runSql(`set global ${name} = ${value}`);
    try {
      await assert.rejects(openStore(url), { code: "misconfigured", message: cause });
    } finally {
      await runSql(`set global ${name} = ${originalValue}`);
    }
  });
}

test("close() is safe at any point of a TLS handshake", async () => {
  for (let ms = 0; ms < 12; ms++) {
    const store = await openStore(url, { ca, autoPurge: false });
    const inspections = Promise.allSettled([1, 2, 3].map(() => store.inspect(createClaim().id)));
    await sleep(ms);
    await store.close();
    for (const { reason } of await inspections) assert.equal(reason?.code ?? "closed", "closed");
  }
});

test("an unsupported or contradictory URL is rejected", async () => {
  const queries = ["ssl-mode=", "ssl={}", "ssl-ca=a.pem", "sslaccept=strict", "ssl=1&sslmode=0"];
  for (const query of queries) await assert.rejects(openStore(`${url}?${query}`), TypeError);
  await assert.rejects(openStore(`${url}?ssl-mode=DISABLED`, { ca }), /contradicts/);
  await assert.rejects(openStore(url.replace(/app$/, "")), /needs a database/);
});

test("a response above max_allowed_packet is sent, and its retry gets 410", async () => {
  await using store = await openStore(url);
  using app = startTestServer(() => new Response("x".repeat(1_100_000)), { store });
  assert.equal((await readText(app.post())).length, 1_100_000);
  await assertProblem(app.post(), 410, "response_unavailable");
});

test("a batch above max_allowed_packet is split", async () => {
  await using store = await openStore(url);
  const leases = [1, 2, 3].map(() => createLease());
  const completions = leases.map((lease) => store.complete(lease, "x".repeat(1_040_000)));
  assert.deepEqual(await Promise.all(completions), [true, true, true]);
});

test("an append that takes a journal above max_allowed_packet is rejected", async () => {
  await using store = await openStore(url);
  const lease = createLease();
  await store.reserve(lease);
  const journal = await store.checkpoint(lease, "", "a".repeat(700_000));
  await assert.rejects(store.checkpoint(lease, journal, "b".repeat(700_000)), { code: "full" });
  assert.equal((await store.inspect(lease.id)).progress, journal);
});

const APPLICATION_PRIVILEGES = "select, insert, update, delete, execute";

/** Creates a database and a user who has `privileges` on it. `migrate` runs as root. */
async function createDatabase(privileges) {
  const name = createUniqueName();
  await runSql(`create database ${name}`);
  await runSql(`create user ${name}@'%'`);
  await runSql(`grant ${privileges} on ${name}.* to ${name}@'%'`);
  const rootUrl = url.replace(/app$/, name);
  const migrate = async () => (await openStore(rootUrl)).close();
  return { name, userUrl: rootUrl.replace("root", name), migrate };
}

test("openStore and doctor report a missing table that the user cannot create", async () => {
  const { userUrl } = await createDatabase(APPLICATION_PRIVILEGES);
  await assert.rejects(openStore(userUrl), { code: "misconfigured", message: /oncekey migrate/ });
  assert.deepEqual(await listProblems(userUrl), ["fail schema"]);
});

test("openStore and doctor report a missing privilege", async () => {
  const { userUrl, migrate } = await createDatabase("select, insert, update, execute");
  await migrate();
  assert.deepEqual(await listProblems(userUrl), ["fail writes", "warn size"]);
  await assert.rejects(openStore(userUrl), { code: "misconfigured", message: /DELETE.*denied/ });
});

test("the privileges that the manual lists are sufficient", async () => {
  const { userUrl, migrate } = await createDatabase(APPLICATION_PRIVILEGES);
  await migrate();
  assert.deepEqual(await listProblems(userUrl), ["warn size"]);
  await using store = await openStore(userUrl, { autoPurge: false });
  await roundTrip(store);
});

test("doctor reports a server that has become read-only and does not sync commits", async () => {
  const { userUrl, migrate } = await createDatabase(APPLICATION_PRIVILEGES);
  await migrate();
  await using store = await openStore(userUrl, { autoPurge: false });
  await runSql("set global read_only = 1, global innodb_flush_log_at_trx_commit = 2");
  try {
    await assert.rejects(roundTrip(store), /read-only/);
    assert.deepEqual(await listProblems(userUrl), ["fail writes", "warn size", "warn persistence"]);
  } finally {
    await runSql("set global read_only = 0, global innodb_flush_log_at_trx_commit = 1");
  }
});

test("doctor reports a table that does not use InnoDB", async () => {
  const { name, userUrl, migrate } = await createDatabase(APPLICATION_PRIVILEGES);
  await migrate();
  await runSql(`alter table ${name}.oncekey_records engine = MyISAM`);
  assert.deepEqual(await listProblems(userUrl), ["warn size", "fail persistence"]);
});

test("calls fail while the server is down, and find their records after its restart", async () => {
  await using stack = new AsyncDisposableStack();
  const stores = [
    stack.use(await openStore(url, { autoPurge: false })),
    ...MYSQL_DRIVERS.map((driver) =>
      new MysqlStore(stack.use(driver.connect(url)).pool, { autoPurge: false })
    ),
  ];
  const lease = createLease();
  const id = await roundTrip(stores[0]);
  await awaitAll(stores.map((store) => store.reserve(lease)));
  await server.kill();
  const failedClaim = createClaim();
  await assert.rejects(stores[0].reserve(failedClaim), /ECONNREFUSED/);
  await assert.rejects(openStore(url), { code: "unavailable", message: /ECONNREFUSED/ });
  await server.start();
  for (const store of stores) {
    await retryUntilSuccess(() => runConcurrentRoundTrips(store));
    assert.equal(await store.renew(lease), true);
    assert.equal((await store.inspect(id))?.result, "done");
  }
  assert.equal(await stores[0].inspect(failedClaim.id), undefined, "nothing was queued");
});

test("an unresponsive connection times out, and the store reconnects", async () => {
  await using proxy = await startProxy(url);
  await using store = await openStore(proxy.url, { autoPurge: false });
  const lease = createLease();
  await store.reserve(lease);
  proxy.blackhole();
  const renewal = store.renew(lease);
  const opening = assert.rejects(openStore(proxy.url), /timed out after 5000 ms/);
  await retryUntilSuccess(() => assert.ok(proxy.hasSilentConnection()));
  await opening.finally(() => proxy.restore());
  await renewal.catch(() => {});
  await retryUntilSuccess(() => runConcurrentRoundTrips(store));
  assert.equal(await store.renew(lease), true);
});

test("close() rejects pending calls, and lets the process exit", async () => {
  const output = await openStoresInChild([url], {}, { outage: () => server.freeze() })
    .finally(() => server.thaw());
  assert.equal(output, "open\nclosed closed");
});
