// Requests against stores behind a slow link, where round trips cost more than CPU time.

import process from "node:process";
import { operationOf, withIdempotency } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import { PostgresStore } from "../../stores/postgres/mod.ts";
import { POSTGRES_DRIVERS } from "../../tests/stores/drivers/list.ts";
import { type Handler, wrapWithBaseline, wrapWithPeer } from "../http/rivals.ts";
import type { Workload } from "../measure.ts";
import { postOrder } from "./request.ts";

const TRIAL_MS = 250;
const PEER = "@node-idempotency, Redis";
const BASELINE = "baseline, Postgres";
const BARE_TRANSACTION = "bare: three round trips";

const scope = (): string => "user-7";

async function echoOrder(request: Request): Promise<Response> {
  return Response.json(await request.json(), { status: 201 });
}

async function wrapWithOncekey(storeUrl: string): Promise<Handler> {
  return withIdempotency(echoOrder, { store: await openStore(storeUrl), scope });
}

function createTarget(name: string, handler: Handler, comparedTo?: string) {
  return { name, comparedTo, call: () => postOrder(handler) };
}

export async function* listLatencyWorkloads(): AsyncIterable<Workload> {
  const redisUrl = process.env.REDIS_URL!;
  const postgresUrl = process.env.POSTGRES_URL!;
  const targets = [
    createTarget(PEER, await wrapWithPeer(echoOrder, redisUrl)),
    createTarget("oncekey, Redis", await wrapWithOncekey(redisUrl), PEER),
    createTarget(BASELINE, await wrapWithBaseline(echoOrder, postgresUrl)),
    createTarget("oncekey, Postgres", await wrapWithOncekey(postgresUrl), BASELINE),
  ];
  for (const inFlightCount of [1, 64]) {
    yield { name: `first, ${inFlightCount} in flight`, inFlightCount, trialMs: TRIAL_MS, targets };
  }

  for (const driver of POSTGRES_DRIVERS.filter(({ name }) => name !== "pg client")) {
    const { query, transaction } = await driver.connect(postgresUrl);
    const store = new PostgresStore(query);
    await query("create table if not exists orders (item text)", []);
    const insertOrder = async (transactionQuery: typeof query): Promise<Response> => {
      await transactionQuery("insert into orders values ($1)", ["book"]);
      return new Response(null, { status: 201 });
    };
    const insertAtomically: Handler = (request) =>
      transaction(
        "read committed",
        (query) => operationOf(request)!.atomically(store.within(query), () => insertOrder(query)),
      );
    const protectedHandler = withIdempotency(insertAtomically, { store, scope });
    yield {
      name: `a transaction, ${driver.name}`,
      inFlightCount: 1,
      trialMs: TRIAL_MS,
      targets: [
        createTarget(BARE_TRANSACTION, () => transaction("read committed", insertOrder)),
        createTarget("with atomically", protectedHandler, BARE_TRANSACTION),
      ],
    };
  }
}
