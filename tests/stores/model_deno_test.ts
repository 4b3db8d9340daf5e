// The same random commands go to each real store and to a model, which must agree at every step.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import process from "node:process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { readFlags } from "../../stores/state_machine.ts";
import { isRunningUnder, type Store, type StoredRecord } from "../../stores/types.ts";
import { createNamespace, KINDS } from "../support/stores.ts";
import { awaitAll } from "./helpers.ts";
import { Model, type ModelRecord, SHORT_MS } from "./model.ts";

const HOUR_MS = 3_600_000;
const OWNERS = { a: "same", b: "same", c: "same", d: "other" };

const command = fc.record({
  /** `abort` is a release of attempt 0. `startGrace` and `takeOver` are variants of `reserve`. */
  method: fc.constantFrom(
    ...["reserve", "reserve", "reserve", "renew", "renew", "complete", "release"] as const,
    ...["abort", "forget", "purge", "startGrace", "startGrace", "takeOver", "checkpoint"] as const,
  ),
  owner: fc.constantFrom(...Object.keys(OWNERS) as (keyof typeof OWNERS)[]),
  leaseMs: fc.constantFrom(HOUR_MS, SHORT_MS),
  retentionMs: fc.constantFrom(HOUR_MS, HOUR_MS, SHORT_MS),
  /** `takeover` for a reserve and `force` for a forget. If false, a completion keeps the journal. */
  flag: fc.constantFrom(true, true, false),
  bound: fc.constantFrom(false, false, false, true),
  entry: fc.constantFrom("", "a\n", "b\n", "c'\\\n"),
  result: fc.constantFrom("", "first", `1:r:a:1: "\\'`),
}, { noNullPrototype: true });
type Command = typeof command extends fc.Arbitrary<infer T> ? T : never;

/** Sequences run concurrently, each on its own id, so that the stores batch their calls. */
const sequences = fc.array(fc.array(command, { maxLength: 20, size: "max" }), {
  maxLength: 150,
  size: "max",
});

const TRANSITIONS = [
  "reserve: absent -> running",
  "reserve: free -> running",
  "reserve: free -> free",
  "reserve: expired -> running",
  "reserve: expired -> expired",
  "reserve: finished -> finished",
  "renew: expired -> running",
  "renew: running -> running",
  "complete: absent -> finished",
  "complete: expired -> finished",
  "complete: running -> running",
  "release: running -> free",
  "release: running -> running",
  "abort: free -> free",
  "reserve: bound -> bound",
  "reserve: bound -> running",
  "startGrace: expired -> grace",
  "takeOver: grace -> running",
  "takeOver: expired -> expired",
  "renew: grace -> running",
  "checkpoint: running -> running",
  "release: running -> bound",
  "forget: bound -> free",
  "forget: finished -> free",
  "forget: running -> running",
];

for (const kind of KINDS) {
  test(`${kind} agrees with the model`, async () => {
    await using namespace = createNamespace(kind);
    const store = await namespace.open();
    const reached = new Set<string>();
    await fc.assert(
      fc.asyncProperty(sequences, async (sequences) => {
        await awaitAll(sequences.map((commands) => compareWithModel(store, commands, reached)));
      }),
      { seed: Number(process.env.SIMULATION_SEED ?? 1), numRuns: 12 },
    );
    assert.deepEqual(
      TRANSITIONS.filter((transition) => !reached.has(transition)),
      [],
      "not reached",
    );
  });
}

async function compareWithModel(
  store: Store,
  commands: Command[],
  reached: Set<string>,
): Promise<void> {
  const id = randomBytes(32).toString("hex");
  const model = new Model();
  const attempts = { a: 1, b: 1, c: 1, d: 1 };
  for (const { method, owner, flag, result, entry, ...rest } of commands) {
    const attempt = method === "abort" ? 0 : attempts[owner];
    const claim = { id, owner, fingerprint: OWNERS[owner], takeover: flag, labels: owner };
    const lease = { ...claim, keepsProgress: !flag, attempt, ...rest };
    const before = describeState(model.inspect());
    const assertSame = (actual: unknown, expected: unknown, label = "result") =>
      assert.deepEqual(
        actual,
        expected,
        `${method} by ${owner} when ${before}: the ${label} is ${JSON.stringify(actual)}, ` +
          `not ${JSON.stringify(expected)}`,
      );

    switch (method) {
      case "reserve":
      case "startGrace":
      case "takeOver": {
        const overrides = {
          reserve: {},
          startGrace: { takeover: false, givesNotice: true },
          takeOver: { takeover: true, afterNotice: model.inspect()?.graceToken ?? "x" },
        }[method];
        const expected = model.reserve({ ...lease, ...overrides });
        assertSame(toModelRecord(await store.reserve({ ...lease, ...overrides })), expected);
        if (isRunningUnder(expected, lease)) attempts[owner] = expected.attempt;
        break;
      }
      case "renew":
        assertSame(await store.renew(lease), model.renew(lease));
        break;
      case "complete":
        assertSame(await store.complete(lease, result), model.complete(lease, result));
        break;
      case "checkpoint": {
        const knownJournal = flag ? model.inspect()?.progress ?? "" : "";
        assertSame(
          await store.checkpoint(lease, knownJournal, entry),
          model.checkpoint(lease, entry),
        );
        break;
      }
      case "release":
      case "abort":
        assertSame(await store.release(lease), model.release(lease));
        break;
      case "forget":
        assertSame(await store.forget(id, { force: flag }), model.forget(flag));
        break;
      case "purge":
        await store.purge();
    }

    reached.add(`${method}: ${before} -> ${describeState(model.inspect())}`);
    if (model.expireShortTimes()) await waitForShortTimes();
    assertSame(toModelRecord(await store.inspect(id)), model.inspect(), "resulting record");
  }
}

/** A timer may fire early, because the event loop caches the time. */
async function waitForShortTimes(): Promise<void> {
  for (const end = Date.now() + 2 * SHORT_MS + 2; Date.now() <= end;) await sleep(2);
}

function describeState(record?: ModelRecord): string {
  if (record?.graceToken) return "grace";
  if (record?.state === "free" && record.bound) return "bound";
  return record?.lapsed ? "expired" : record?.state ?? "absent";
}

function toModelRecord(record?: StoredRecord): ModelRecord | undefined {
  if (!record) return undefined;
  const { state, fingerprint, owner, attempt, lapsed, result, progress, labels } = record;
  const { bound, graceToken } = readFlags("", record);
  return {
    state,
    fingerprint,
    owner,
    attempt,
    lapsed,
    result,
    progress,
    labels,
    bound,
    graceToken,
  };
}
