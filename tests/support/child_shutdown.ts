// Serves a request and its replay, shuts down as the docs say, and must then exit by itself.

import process from "node:process";
import { drain, withIdempotency } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import { createRequestInit, scope, serve } from "./http.ts";

const { url, options } = JSON.parse(process.argv[2]);
await using store = await openStore(url, options);
const echo = async (request) => new Response(await new Request(request).clone().text());
using server = serve(withIdempotency(echo, { store, scope, leaseMs: 3_600_000 }));
await (await fetch(server.url, createRequestInit({ body: "[1]" }))).text();
const retry = await fetch(server.url, createRequestInit({ body: "[1]" }));
const replayed = retry.headers.get("idempotent-replayed");
console.log(JSON.stringify({ drained: await drain(store), body: await retry.text(), replayed }));
