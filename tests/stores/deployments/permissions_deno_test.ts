// The permissions that the docs list: together they are sufficient, and each one is necessary.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import type { OpenOptions } from "../../../stores/open.ts";
import { startPostgres, startRedis } from "../../support/servers/mod.ts";
import { createNamespace } from "../../support/stores.ts";
import { openStoresInChild } from "./child_process.ts";

const [redis, postgres] = await Promise.all([
  startRedis({ password: "secret", tls: true }),
  startPostgres({ password: "secret", tls: true }),
]);
after(() => Promise.all([redis.stop(), postgres.stop()]));

async function assertRequires(
  url: string,
  options: OpenOptions,
  permissions: string[],
): Promise<void> {
  assert.equal(await openStoresInChild([url], options, { permissions }), "closed");
  for (const omitted of permissions) {
    const remaining = permissions.filter((permission) => permission !== omitted);
    const flag = new RegExp(omitted.split("=")[0]);
    await assert.rejects(openStoresInChild([url], options, { permissions: remaining }), flag);
  }
}

describe("Deno's permissions", () => {
  const PG_ENV = "--allow-env=PG*,USER,NODE_PG_FORCE_NATIVE";

  test("memory: none", () => assertRequires("memory:", {}, []));

  test("sqlite: to read and write its file", async () => {
    await using namespace = createNamespace("sqlite");
    const path = namespace.url.slice("sqlite:".length);
    await assertRequires(namespace.url, {}, [`--allow-read=${path}`, `--allow-write=${path}`]);
  });

  test("redis: its address", () =>
    assertRequires(redis.url, { ca: redis.ca }, [`--allow-net=127.0.0.1:${redis.port}`]));

  test("mysql: its address", async () => {
    await using namespace = createNamespace("mysql");
    await assertRequires(namespace.url, namespace.options, [
      `--allow-net=${new URL(namespace.url).host}`,
    ]);
  });

  test("postgres: its address and the driver's variables", () =>
    assertRequires(postgres.url, { ca: postgres.ca }, [
      `--allow-net=127.0.0.1:${postgres.port}`,
      PG_ENV,
    ]));

  test("postgres with sslrootcert: also to read that file", () =>
    assertRequires(`${postgres.url}&sslrootcert=${postgres.caFile}`, {}, [
      `--allow-net=127.0.0.1:${postgres.port}`,
      PG_ENV,
      `--allow-read=${postgres.caFile}`,
    ]));
});
