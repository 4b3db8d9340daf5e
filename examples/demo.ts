// A small orders API and its client, then a checkout that is killed halfway. It exits with 0 only if
// every check passes.
//
//   deno task demo                             (on SQLite, in a temporary directory)
//   deno task demo redis://127.0.0.1:6379      (or postgres://…, or sqlite:demo.db)

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { drain, withIdempotency } from "@oncekey/idempotency";
import { openStore } from "@oncekey/idempotency/open";
import { authenticate } from "./support/auth.ts";
import { serve } from "./support/serve.ts";
import { Provider } from "./checkout_provider.ts";

const RETRY_DELAY_MS = 200;
const MAX_RETRIES = 100;

const directory = mkdtempSync(join(tmpdir(), "oncekey-demo-"));
process.on("exit", () => rmSync(directory, { recursive: true, force: true }));
const sqliteUrl = `sqlite:${join(directory, "records.db")}`;
const storeUrl = process.argv[2] ?? sqliteUrl;

// The demo's records are disposable, so it accepts a Redis that has no persistence.
const store = await openStore(storeUrl, { allowDataLoss: true }).catch((error) => {
  console.error(error.message);
  process.exit(1);
});

await showDuplicates();
await drain(store);
await store.close();
// Records in memory would be lost with the process that is killed.
await showKilledCheckout(storeUrl.startsWith("memory:") ? sqliteUrl : storeUrl);

async function showDuplicates(): Promise<void> {
  let runCount = 0;
  async function createOrder(request: Request): Promise<Response> {
    const { item } = await request.json() as { item: string };
    const order = ++runCount;
    await sleep(100); // The card is charged here.
    return Response.json({ order, item }, { status: 201 });
  }

  const options = { store, scope: authenticate, retentionMs: 600_000 };
  const server = serve(withIdempotency(createOrder, options));
  const postOrder = (key: string, item: string) => postItem(`${server.url}orders`, key, item);
  const reportRuns = (title: string, hasPassed: boolean, detail: string) =>
    reportCheck(title, hasPassed, `${detail}; runs so far: ${runCount}`);
  console.log(`An orders API is listening on ${server.url}\n`);

  // New keys each time, so that the demo can be repeated on a store that keeps its records.
  const [key, otherKey] = [crypto.randomUUID(), crypto.randomUUID()];

  const first = await postOrder(key, "book");
  reportRuns(
    "A first request runs",
    first.status === 201 && runCount === 1,
    `${first.status} ${first.body}`,
  );

  const retry = await postOrder(key, "book");
  reportRuns(
    "Its retry gets the same response, and does not run",
    retry.replayed && retry.status === 201 && retry.body === first.body && runCount === 1,
    `${retry.status} ${retry.body}, Idempotent-Replayed: ${retry.replayed}`,
  );

  const burst = await Promise.all(Array.from({ length: 50 }, () => postOrder(otherKey, "lamp")));
  const originals = burst.filter(({ status, replayed }) => status === 201 && !replayed);
  const conflicts = burst.filter(({ status }) => status === 409);
  const replays = burst.filter(({ body, replayed }) => replayed && body === originals[0]?.body);
  reportRuns(
    "50 requests at once, with one new key, run once",
    originals.length === 1 && conflicts.length + replays.length === 49 && runCount === 2,
    `${originals.length} ran, ${conflicts.length} got 409 (still running), ${replays.length} got the replay`,
  );

  const changed = await postOrder(key, "piano");
  reportRuns(
    "The first key with another payload is rejected",
    changed.status === 422 && runCount === 2,
    `${changed.status} ${JSON.parse(changed.body).code}`,
  );

  await server.stop();
}

async function showKilledCheckout(sharedStoreUrl: string): Promise<void> {
  console.log("\nA checkout writes an order, charges a card and sends a receipt\n");
  const provider = new Provider();
  const providerServer = serve(async (request) => {
    const response = await provider.fetch(request);
    // The worst moment: the card is charged, and the checkout has no response yet.
    await first.kill();
    return response;
  });
  const key = crypto.randomUUID();

  const first = await startCheckout("Process 1", sharedStoreUrl, providerServer.url);
  const firstResponse = await postItem(first.url, key, "book").catch(() => undefined);
  await first.kill();
  reportCheck(
    "Process 1 is killed with SIGKILL after the charge, and before it gets the provider's response",
    firstResponse === undefined && provider.charges.length === 1,
    firstResponse
      ? `${firstResponse.status} ${firstResponse.body}`
      : "The client's connection was closed",
  );

  const second = await startCheckout("Process 2", sharedStoreUrl, providerServer.url);
  let retry = await postItem(second.url, key, "book");
  // The key is in progress until the dead process's lease has expired.
  for (let retries = 1; retry.status === 409 && retries < MAX_RETRIES; retries++) {
    await sleep(RETRY_DELAY_MS);
    retry = await postItem(second.url, key, "book");
  }
  await second.kill();
  await providerServer.stop();

  const orders = [...first.actions, ...second.actions].filter((action) =>
    action === "writes the order"
  );
  const { charges, receipts } = provider;
  reportCheck(
    "The retry resumes the checkout in process 2",
    retry.status === 201 && [orders, charges, receipts].every(({ length }) => length === 1),
    `${retry.status} ${retry.body}; ` +
      `orders: ${orders.length}, charges: ${charges.length}, receipts: ${receipts.length}`,
  );
}

/** Starts the checkout in a child process, which prints its URL and then each action. */
async function startCheckout(name: string, ...args: string[]) {
  const script = fileURLToPath(new URL("support/demo_checkout.ts", import.meta.url));
  const permissions = ["net", "env", "read", "write"].map((name) => `--allow-${name}`);
  const command = process.versions.deno ? ["run", "--no-lock", ...permissions, script] : [script];
  const child = spawn(process.execPath, [...command, ...args], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const closed = once(child, "close");
  async function kill(): Promise<void> {
    child.kill("SIGKILL");
    await closed;
  }
  process.on("exit", kill);

  const lines = createInterface({ input: child.stdout });
  const [url] = await Promise.race([once(lines, "line"), closed]);
  if (typeof url !== "string") throw new Error(`${name} did not start`);
  const actions: string[] = [];
  lines.on("line", (action) => {
    actions.push(action);
    console.log(`       ${name} ${action}`);
  });
  return { url, actions, kill };
}

async function postItem(url: string, key: string, item: string) {
  const response = await fetch(url, {
    method: "POST",
    headers: {
      "Authorization": "Bearer alice-token",
      "Content-Type": "application/json",
      "Idempotency-Key": key,
    },
    body: JSON.stringify({ item }),
  });
  const replayed = response.headers.has("Idempotent-Replayed");
  return { status: response.status, body: await response.text(), replayed };
}

function reportCheck(title: string, hasPassed: boolean, detail: string): void {
  console.log(`${hasPassed ? "ok    " : "FAILED"} ${title}\n         ${detail}`);
  if (!hasPassed) process.exitCode = 1;
}
