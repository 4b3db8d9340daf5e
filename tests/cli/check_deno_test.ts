import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "../../examples/support/serve.ts";
import { type IdempotencyOptions, MemoryStore, withIdempotency } from "../../mod.ts";
import { startProxy } from "../support/proxy.ts";
import { ROOT } from "../support/runtime.ts";
import { assertCliError, runCli, runCliJson } from "./run_cli.ts";

type Handler = (request: Request) => Response | Promise<Response>;

const createOrder: Handler = () =>
  sleep(20, Response.json({ id: crypto.randomUUID() }, { status: 201 }));
const respondWith = (status: number) => new Response(null, { status });

function protectHandler(handler: Handler, options?: Partial<IdempotencyOptions>): Handler {
  return withIdempotency(handler, { store: new MemoryStore(), scope: () => "user", ...options });
}

function startEndpoint(handler: Handler) {
  const requests: { method: string; url: string }[] = [];
  const { url, stop } = serve((request) => {
    requests.push({ method: request.method, url: request.url });
    return handler(request);
  });
  return { url, requests, [Symbol.asyncDispose]: stop };
}

/** The exit code, then the verdicts on replay, duplicates, a changed payload and a missing key. */
async function getVerdicts(handler: Handler, ...args: string[]): Promise<string> {
  await using server = startEndpoint(handler);
  const { code, results } = await runCliJson(["check", server.url, ...args]);
  return [code, ...results.map(({ verdict }: { verdict: string }) => verdict)].join(" ");
}

/** Looks the key up, runs, and only then writes. Unless `locks` is set, duplicates race. */
function protectNaively(
  handler: Handler,
  { locks = false, header = "idempotency-key" } = {},
): Handler {
  const records = new Map<string, { payload: string; body: Promise<string> }>();
  let missCount = 0;
  return async (request) => {
    const key = request.headers.get(header);
    const payload = await request.text();
    if (!key) return respondWith(400);
    let entry = records.get(key);
    if (!entry) {
      entry = {
        payload,
        body: Promise.resolve(handler(request)).then((response) => response.text()),
      };
      // After the first request and its control, the window is wide enough for a busy machine.
      if (!locks) await sleep(++missCount > 2 ? 300 : 0);
      records.set(key, entry);
    }
    return entry.payload === payload ? new Response(await entry.body) : respondWith(422);
  };
}

test("a protected endpoint passes, with the announced number of requests", async () => {
  await using server = startEndpoint(protectHandler(createOrder));
  const { code, stdout, stderr } = await runCli(["check", `${server.url}orders?token=hunter2`]);
  assert.equal(code, 0);
  assert.match(stdout, /^pass +replay.*\npass +concurrent.*\npass +changed.*\npass +missing.*\n$/);
  const announced = `Sending up to ${server.requests.length} requests with real effects`;
  assert.equal(stderr, `${announced}: POST ${server.url}orders\n`);
});

test("another implementation passes, with a different key header and no replay header", async () => {
  const handler = protectNaively(createOrder, { locks: true, header: "request-id" });
  assert.equal(await getVerdicts(handler, "--key-header", "Request-Id"), "0 pass pass pass pass");
});

test("an endpoint with no protection fails", async () => {
  assert.equal(await getVerdicts(createOrder), "1 fail fail fail fail");
});

test("a read-then-write race fails, and only on concurrent duplicates", async () => {
  assert.equal(await getVerdicts(protectNaively(createOrder)), "1 pass fail pass pass");
});

test("a layer that ignores the payload fails on that alone", async () => {
  assert.equal(
    await getVerdicts(protectHandler(createOrder, { fingerprint: () => "" })),
    "1 pass pass fail pass",
  );
});

test("a layer that ignores the key fails on replay", async () => {
  assert.match(await getVerdicts(protectHandler(createOrder, { key: () => "one" })), /^1 fail /);
});

test("constant responses hide a race, so they are inconclusive", async () => {
  const handler = protectNaively(() => new Response("ok"));
  assert.equal(await getVerdicts(handler), "3 inconclusive inconclusive pass pass");
});

test("constant responses pass where replays are marked", async () => {
  assert.equal(await getVerdicts(protectHandler(() => respondWith(204))), "0 pass pass pass pass");
});

test("an echo of the key is not evidence of protection", async () => {
  const echo: Handler = (request) => Response.json({ key: request.headers.get("idempotency-key") });
  assert.equal(await getVerdicts(echo), "1 inconclusive inconclusive fail fail");
});

test("an endpoint that accepts only one request is inconclusive", async () => {
  let runCount = 0;
  const handler = () => respondWith(runCount++ ? 400 : 201);
  assert.equal(await getVerdicts(handler), `3${" inconclusive".repeat(4)}`);
});

test("401 is inconclusive, and the method, headers and body are sent", async () => {
  const handler = protectHandler(async (request) => {
    const isForm = (await request.formData()).get("item") === "book";
    return isForm && request.method === "PATCH" ? createOrder(request) : respondWith(400);
  }, { scope: ({ headers }) => headers.get("authorization") === "Bearer a:b" ? "user" : null });
  assert.equal(await getVerdicts(handler), `3${" inconclusive".repeat(4)}`);
  const args = ["-X", "patch", "-H", "Authorization: Bearer a:b", "-d", "item=book"];
  const type = ["-H", "Content-Type: application/x-www-form-urlencoded"];
  assert.equal(await getVerdicts(handler, ...args, ...type), "0 pass pass pass pass");
});

test("a validation error is not mistaken for a rejected payload change", async () => {
  const strict = protectHandler(async (request) =>
    Object.keys(await request.json()).join() === "item" ? createOrder(request) : respondWith(422)
  );
  const body = ["--body", '{"item":1}'];
  assert.equal(await getVerdicts(strict, ...body), "3 pass pass inconclusive pass");
  const changed = ["--changed-body", '{"item":2}'];
  assert.equal(await getVerdicts(strict, ...body, ...changed), "0 pass pass pass pass");
});

test("a body from a file that is not JSON needs --changed-body", async () => {
  const args = ["--body", `@${join(ROOT, "LICENSE")}`, "-H", "Content-Type: text/plain"];
  const handler = protectHandler(async (request) =>
    /MIT/.test(await request.text()) ? createOrder(request) : respondWith(400)
  );
  assert.equal(await getVerdicts(handler, ...args), "3 pass pass inconclusive pass");
});

test("--key-optional expects a request without a key to succeed", async () => {
  const handler = protectHandler(createOrder, { required: false });
  assert.equal(await getVerdicts(handler), "1 pass pass pass fail");
  assert.equal(await getVerdicts(handler, "--key-optional"), "0 pass pass pass pass");
});

test("a redirect is not followed", async () => {
  await using target = startEndpoint(createOrder);
  const handler = () => Response.redirect(target.url, 307);
  assert.equal(await getVerdicts(handler), `3${" inconclusive".repeat(4)}`);
  assert.deepEqual(target.requests, []);
});

test("an endpoint that is down or unresponsive is an error whose message omits the query", async () => {
  await using server = startEndpoint(createOrder);
  await using proxy = await startProxy(server.url);
  for (const fault of [proxy.refuse, proxy.blackhole]) {
    fault();
    const { code, stderr } = await runCli(["check", `${proxy.url}?t=hunter2`, "--timeout", "1"]);
    assert.equal(code, 2);
    assert.match(stderr, /^Sending .*\noncekey: No response from .*\n$/);
    assert.doesNotMatch(stderr, /hunter2/);
  }
});

test("a usage error sends no request", async () => {
  await using server = startEndpoint(createOrder);
  const { url } = server;
  const usageErrors: [string[], RegExp][] = [
    [[url.replace("//", "//user:hunter2@")], /credentials with --header/],
    [[url, "-H", "Bearer hunter2"], /"Name: value"/],
    [[url, "-H", "Idempotency-Key: a"], /check generates keys/],
    [[url, "-X", "GET"], /has a body/],
    [[url, "--changed-body", "{}"], /must differ/],
    [[url, "--concurrency", "1"], /from 2 to 100/],
  ];
  for (const [args, expectedMessage] of usageErrors) {
    assertCliError(await runCli(["check", ...args]), expectedMessage);
  }
  assert.deepEqual(server.requests, []);
});
