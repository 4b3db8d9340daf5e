import { before, describe, test } from "node:test";
import { storeContract } from "../../stores/conformance/mod.ts";
import { createFileNamespace, KINDS } from "../support/stores.ts";

for (const kind of KINDS) {
  const namespace = createFileNamespace(kind);
  const rules = storeContract(
    await namespace.open(),
    await namespace.open(),
    await namespace.open(),
  );

  describe(`the contract on ${kind}`, () => {
    // The rules mostly wait for leases to expire, so they run concurrently and are reported one by one.
    let runs;
    before(async () => {
      runs = rules.map(({ run }) => run());
      await Promise.allSettled(runs);
    });
    for (const [index, { name }] of rules.entries()) test(name, () => runs[index]);
  });
}
