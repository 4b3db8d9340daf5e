// Passwords and TLS, which each runtime implements differently.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { inspect } from "node:util";
import { openStore } from "../../../stores/open.ts";
import { startPostgres, startRedis } from "../../support/servers/mod.ts";
import { checkContract, roundTrip } from "../helpers.ts";
import { openStoresInChild } from "./child_process.ts";

const PASSWORD = "s3cret @:/?#%&+=[]\\é";
const UNKNOWN_CA = /^Cannot open .*(certificate|issuer).*private CA.*"ca"/i;

const servers = await Promise.all([
  startRedis({ password: PASSWORD, tls: true }),
  startPostgres({ password: PASSWORD, tls: true }),
]);
const [redis, postgres] = servers;
after(() => Promise.all(servers.map((server) => server.stop())));

const editUrl = (url, parts) => Object.assign(new URL(url), parts).href;
const withPostgresQuery = (search) => editUrl(postgres.url, { search });

/** Asserts that openStore rejects with `message`, and that the error does not contain the password. */
async function assertOpenRejects(url, options, message) {
  await assert.rejects(openStore(url, options), (error) => {
    assert.match(error.message, message);
    assert.doesNotMatch(inspect(error), /s3cret/);
    return true;
  });
}

async function assertOpens(url, options?) {
  await using store = await openStore(url, options);
  await roundTrip(store);
}

for (const [name, { url, ca }] of Object.entries({ Redis: redis, Postgres: postgres })) {
  describe(`${name} with a password and TLS`, () => {
    test("the contract holds, by IP address and by host name", async () => {
      await using byAddress = await openStore(url, { ca });
      await using byName = await openStore(editUrl(url, { hostname: "localhost" }), { ca });
      await checkContract(byAddress, byName);
    });

    test("a certificate from an unknown CA is rejected, with advice", () =>
      assertOpenRejects(url, {}, UNKNOWN_CA));

    test("a certificate from another CA than ca is rejected", () => {
      const otherCa = ca === redis.ca ? postgres.ca : redis.ca;
      return assertOpenRejects(url, { ca: otherCa }, /^Cannot open .*(certificate|signature)/i);
    });

    test("a wrong password is rejected", () => {
      const wrongUrl = editUrl(url, { password: "s3cret-but-wrong" });
      return assertOpenRejects(wrongUrl, { ca }, /WRONGPASS|password authentication failed/);
    });

    test("a missing password is rejected", () =>
      assertOpenRejects(editUrl(url, { password: "" }), { ca }, /NOAUTH|password/));
  });
}

describe("a process with stores over TLS", () => {
  const stores = servers.map(({ url, ca }) => ({ url, options: { ca } }));

  test("prints no warning, with ca or with sslrootcert in any sslmode, and exits", async () => {
    const urls = ["prefer", "require", "verify-ca", "verify-full"]
      .map((mode) => withPostgresQuery(`sslmode=${mode}&sslrootcert=${postgres.caFile}`));
    assert.equal(await openStoresInChild([...stores, ...urls]), "closed");
  });

  test("exits after close() during an outage, even while a TLS handshake is pending", async () => {
    async function outage() {
      // The Redis store has one connection, so only a new one can be blocked in its handshake.
      await redis.kill();
      await redis.start();
      for (const server of servers) server.freeze();
    }
    const output = await openStoresInChild(stores, {}, { outage })
      .finally(() => servers.forEach((server) => server.thaw()));
    assert.equal(output, "open\nclosed closed");
  });
});

describe("TLS in a Postgres URL", () => {
  const { ca, caFile } = postgres;

  test("the certificate is verified unless sslmode is no-verify", async () => {
    for (const query of ["sslmode=require", "ssl=true", "sslrootcert=system"]) {
      await assertOpenRejects(withPostgresQuery(query), {}, UNKNOWN_CA);
    }
    await assertOpens(withPostgresQuery("sslmode=no-verify"));
  });

  test("ca enables TLS", async () => {
    for (const query of ["", "ssl=true", "sslmode=require"]) {
      await assertOpens(withPostgresQuery(query), { ca });
    }
  });

  test("ca is verified even with sslmode=no-verify", () => {
    const url = withPostgresQuery("sslmode=no-verify");
    return assertOpenRejects(url, { ca: redis.ca }, /certificate|signature/i);
  });

  test("ca with sslmode=disable or sslrootcert is rejected", async () => {
    await assertOpenRejects(withPostgresQuery("sslmode=disable"), { ca }, /"ca" contradicts/);
    await assertOpenRejects(withPostgresQuery(`sslrootcert=${caFile}`), { ca }, /"ca" cannot join/);
  });

  test("without TLS, the error of a server that requires it is reported", () =>
    assertOpenRejects(withPostgresQuery(""), {}, /no encryption/));
});
