// Starts a target's server process, and measures it with wrk.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../tests/support/command.ts";
import { findProgram } from "../../tests/support/servers/mod.ts";
import { buildCommand, type Runtime } from "../harness.ts";
import type { Sample } from "../measure.ts";
import { ORDER_FACTORIES } from "./orders.ts";

export interface ServerOptions {
  runtime: Runtime | "Node";
  /** `bare`, `rival` or `oncekey`, followed by any features, as in `oncekey+sync+encryption`. */
  target: string;
  storeUrl: string;
  entryPoint?: string;
  /** The JSON bodies that the requests of a trial cycle through. */
  bodies?: string[];
  /** Pins the server to the first core, and wrk to the second. */
  isPinned?: boolean;
  /** The directory to which the server writes a CPU profile when it exits. */
  profileDirectory?: string;
}

export interface TrialOptions {
  /** Whether the requests repeat the keys that `prepare` has recorded. */
  isReplay?: boolean;
  connections?: number;
  seconds?: number;
}

type Counters = Record<"runCount" | "cpu" | "rss" | "heapUsed", number>;

export interface ServerProcess extends AsyncDisposable {
  pid: number;
  post(key: string, body?: BodyInit, type?: string, query?: string): Promise<Response>;
  /** Records one key for each body, and checks its response and its replay. */
  prepare(): Promise<void>;
  /** Throws unless every response was a success and the handler ran as often as expected. */
  runTrial(options?: TrialOptions): Promise<Sample>;
  readCounters(options?: { collectGarbage: boolean }): Promise<Counters>;
}

const WRK = await findProgram("wrk");
const WRK_SCRIPT = new URL("requests.lua", import.meta.url).pathname;
const UNLIMITED_KEY_COUNT = 1e12;

/** With a counter appended, the key is about as long as a UUID. */
function createKeyPrefix(): string {
  return `${crypto.randomUUID().slice(0, 28)}-`;
}

function pinToCore(core: number, [program, args]: [string, string[]]): [string, string[]] {
  return ["taskset", ["-c", String(core), program, ...args]];
}

export async function startServerProcess(options: ServerOptions): Promise<ServerProcess> {
  const { runtime, target, storeUrl, isPinned, profileDirectory } = options;
  const { entryPoint = "fetch", bodies = ORDER_FACTORIES.flat() } = options;
  const script = new URL(runtime === "Node" ? "node_server.ts" : "server.ts", import.meta.url);
  const flags = profileDirectory ? ["--cpu-prof", `--cpu-prof-dir=${profileDirectory}`] : [];
  const command = buildCommand(runtime, script, [entryPoint, target, storeUrl], flags);
  const child = spawn(...isPinned ? pinToCore(0, command) : command, {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const closed = once(child, "close");
  const [portLine] = await Promise.race([
    once(child.stdout, "data"),
    closed.then(() => assert.fail(`The server of target "${target}" did not start`)),
  ]);
  const url = `http://127.0.0.1:${Number(String(portLine))}/orders`;
  const isProtected = !target.startsWith("bare");
  const replayKeyPrefix = createKeyPrefix();
  const directory = mkdtempSync(join(tmpdir(), "oncekey-bench-"));
  const bodyFile = join(directory, "bodies");
  writeFileSync(bodyFile, bodies.join("\n"));

  function post(key: string, body: BodyInit = "{}", type = "application/json", query = "") {
    const headers = { "content-type": type, "x-user": "user-7", "idempotency-key": key };
    return fetch(url + query, { method: "POST", headers, body });
  }

  async function readCounters({ collectGarbage } = { collectGarbage: false }): Promise<Counters> {
    const response = await fetch(collectGarbage ? `${url}?gc` : url);
    return await response.json();
  }

  /** The requests that wrk has abandoned must end before the next trial starts. */
  async function readCountersWhenIdle(): Promise<Counters> {
    let previous = await readCounters();
    while (true) {
      await sleep(20);
      const current = await readCounters();
      if (current.runCount === previous.runCount) return current;
      previous = current;
    }
  }

  async function runTrial(trial: TrialOptions = {}): Promise<Sample> {
    const { isReplay = false, connections = 64, seconds = 2 } = trial;
    const flags = ["-t1", `-c${connections}`, `-d${seconds}s`, "--timeout=20s", "-s", WRK_SCRIPT];
    const keyArgs = isReplay
      ? [replayKeyPrefix, String(bodies.length)]
      : [createKeyPrefix(), String(UNLIMITED_KEY_COUNT)];
    const wrk: [string, string[]] = [WRK, [...flags, url, "--", bodyFile, ...keyArgs]];

    const before = await readCounters();
    const output = await run(...isPinned ? pinToCore(1, wrk) : wrk);
    const after = await readCountersWhenIdle();

    const { requestCount, micros, errorCount, p50, p99 } = JSON.parse(output.split("\n").at(-1)!);
    assert.ok(requestCount > 0 && errorCount === 0, `${target}: ${output}`);
    const runCount = after.runCount - before.runCount;
    const expected = isReplay && isProtected ? 0 : requestCount;
    // wrk does not count the requests that it abandons, in this trial or, after a stall, the previous.
    const tolerance = expected === 0 ? 0 : 2 * connections + 1;
    assert.ok(
      Math.abs(runCount - expected) <= tolerance,
      `${target}: the handler ran ${runCount} times instead of ${expected}`,
    );
    const cpu = (after.cpu - before.cpu) / requestCount;
    return { rate: requestCount / micros * 1e6, p50, p99, cpu };
  }

  async function recordKey(body: string, index: number): Promise<void> {
    const first = await post(replayKeyPrefix + index, body);
    const firstText = await first.text();
    assert.equal(first.status, 201, `${target}: ${firstText}`);
    assert.deepEqual(JSON.parse(firstText).customer, JSON.parse(body).customer);
    const retry = await post(replayKeyPrefix + index, body);
    assert.equal(retry.status, 201);
    assert.equal(await retry.text() === firstText, isProtected);
  }

  return {
    pid: child.pid!,
    post,
    async prepare() {
      for (const [index, body] of bodies.entries()) await recordKey(body, index);
    },
    runTrial,
    readCounters,
    async [Symbol.asyncDispose]() {
      child.stdin.end();
      await closed;
      rmSync(directory, { recursive: true });
    },
  };
}
