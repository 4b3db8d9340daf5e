// A fake of the two services that checkout.ts calls: a card processor and a mail service.
//
//   PORT=8001 deno run --allow-net --allow-env examples/checkout_provider.ts      (or with bun)
//
// POST /charges treats an Idempotency-Key as Stripe does: a reused key gets the first response if the
// parameters are the same, and a 400 if they are not. The card "tok_declined" gets a 402.
// POST /receipts has no idempotency keys, and sends an email each time.

import { isDeepStrictEqual } from "node:util";
import { listen } from "./support/serve.ts";

export interface Charge {
  id: string;
  status: "succeeded" | "declined";
  order: number;
  card: string;
  amount: number;
}

type ChargeParameters = Omit<Charge, "id" | "status">;

export interface Receipt {
  to: string;
  order: number;
  amount: number;
}

export class Provider {
  readonly charges: Charge[] = [];
  readonly receipts: Receipt[] = [];
  readonly #requestsByKey = new Map<string, { parameters: ChargeParameters; charge: Charge }>();

  readonly fetch = async (request: Request): Promise<Response> => {
    const { pathname } = new URL(request.url);
    if (pathname === "/charges") {
      const key = request.headers.get("Idempotency-Key");
      return this.#handleCharge(key, await request.json() as ChargeParameters);
    }
    if (pathname === "/receipts") {
      this.receipts.push(await request.json() as Receipt);
      return new Response(null, { status: 204 });
    }
    return new Response(null, { status: 404 });
  };

  #handleCharge(key: string | null, parameters: ChargeParameters): Response {
    const earlier = key ? this.#requestsByKey.get(key) : undefined;
    if (earlier && !isDeepStrictEqual(earlier.parameters, parameters)) {
      const message = "This key was first used with other parameters";
      return Response.json({ error: { type: "idempotency_error", message } }, { status: 400 });
    }
    const charge = earlier?.charge ?? this.#createCharge(parameters);
    if (key) this.#requestsByKey.set(key, { parameters, charge });
    return Response.json(charge, { status: charge.status === "declined" ? 402 : 200 });
  }

  #createCharge(parameters: ChargeParameters): Charge {
    const status = parameters.card === "tok_declined" ? "declined" : "succeeded";
    const charge: Charge = { id: `ch_${crypto.randomUUID()}`, status, ...parameters };
    this.charges.push(charge);
    return charge;
  }
}

if (import.meta.main) listen(new Provider().fetch);
