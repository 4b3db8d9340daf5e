import { parseEndpoint } from "../check/endpoint.ts";
import { countRequests, runProbes } from "../check/probes.ts";
import type { Command } from "../command.ts";
import { parseInteger } from "../flags.ts";
import { formatTable } from "../terminal.ts";

const STATUSES = { pass: "success", fail: "failure", inconclusive: "inconclusive" } as const;

export const check: Command = {
  summary: "Test your own endpoint with real requests",
  target: "endpoint",
  help: `Usage: oncekey check URL [OPTIONS]

Tests your own endpoint, whatever it is built with, for replay, concurrent duplicates, a changed
payload and a missing key. It sends real requests, which have real effects: use a test account.
Exits with 1 if a test fails, and with 3 if none does but one is inconclusive.

  -X, --method METHOD     (default: POST)
  -H, --header "A: b"     Such as Authorization; may be repeated (Content-Type: application/json)
  -d, --body TEXT         A payload that succeeds every time, or @FILE (default: {})
  --changed-body TEXT     Another such payload, or @FILE (default: --body with one more field)
  --key-header NAME       (default: Idempotency-Key)
  --key-optional          Expect a request without a key to succeed
  --concurrency N         Duplicates sent at once (default: 10)
  --timeout SECONDS       For each request (default: 30)`,
  flags: [
    "method",
    "header",
    "body",
    "changed-body",
    "key-header",
    "key-optional",
    "concurrency",
    "timeout",
  ],

  async run({ flags, argument, terminal }) {
    const endpoint = parseEndpoint(flags, argument);
    const concurrency = parseInteger("concurrency", flags.concurrency ?? "10", 2, 100);
    const count = countRequests(concurrency);
    terminal.printStderr(`Sending up to ${count} requests with real effects: ${endpoint.label}`);

    const results = await runProbes(endpoint, concurrency, flags["key-optional"] ?? false);
    const verdict = (["fail", "inconclusive", "pass"] as const)
      .find((worst) => results.some(({ verdict }) => verdict === worst))!;
    return {
      status: STATUSES[verdict],
      lines: formatTable(results.map(({ test, verdict, detail }) => [verdict, test, detail])),
      json: { endpoint: endpoint.label, verdict, results },
    };
  },
};
