// The checkout of examples/checkout.ts in a process that reports to its test around every step, and
// waits for the response. That lets the test stop it at an exact point.

import process from "node:process";
import { authenticate } from "../../../examples/support/auth.ts";
import { serve } from "../../../examples/support/serve.ts";
import { checkOut, openShop, protectHandler } from "../../../examples/checkout.ts";
import { operationOf } from "../../../mod.ts";

const { databaseUrl, providerUrl, testUrl, leaseMs, hasScreeningStep } = JSON.parse(
  process.argv[2],
);
const shop = await openShop(databaseUrl, providerUrl);

function instrumentSteps(operation) {
  async function reportPoint(point) {
    const body = JSON.stringify({ key: operation.key, point });
    const failure = await (await fetch(testUrl, { method: "POST", body })).text();
    if (failure) throw new Error(failure);
  }

  async function step(name, work, options) {
    // Another release of the same service, which has one more step.
    if (hasScreeningStep && name === "charge") await step("screening", () => "low risk");

    const instrumentedWork = async (context) => {
      await reportPoint(`at the start of ${name}`);
      const value = await work(context);
      await reportPoint(`at the end of ${name}`);
      return value;
    };
    await reportPoint(`before ${name}`);
    if (options?.transaction) {
      // For a transactional step, this point is before the commit.
      const transaction = (run) =>
        options.transaction((...args) => run(...args).then(() => reportPoint(`after ${name}`)));
      return await operation.step(name, instrumentedWork, { transaction });
    }
    const value = await operation.step(name, instrumentedWork, options);
    await reportPoint(`after ${name}`);
    return value;
  }
  return { step };
}

const { url } = serve(protectHandler(
  (request) => checkOut(shop, request, instrumentSteps(operationOf(request))),
  {
    store: shop.store,
    scope: authenticate,
    leaseMs,
    onEvent: ({ outcome }) => console.log(JSON.stringify({ outcome })),
  },
));
console.log(JSON.stringify({ url }));
