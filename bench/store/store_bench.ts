// The store cases for `deno bench`. With 64 in flight, one iteration is 64 operations.

import { createStoreCases, prepareCalls, REDIS_BASELINE } from "./cases.ts";

const stack = new AsyncDisposableStack();
for (const storeCase of await createStoreCases(stack)) {
  const { name } = storeCase;
  const baseline = name === REDIS_BASELINE;
  for (const [kind, call] of Object.entries(await prepareCalls(storeCase))) {
    // Deno awaits a function only if it is declared async.
    Deno.bench(name, { group: `${kind}, 1 in flight`, baseline }, async () => await call());
    Deno.bench(name, { group: `${kind}, 64 in flight`, baseline }, async () => {
      await Promise.all(Array.from({ length: 64 }, call));
    });
  }
}
addEventListener("unload", () => void stack.disposeAsync());
