// Closing a store, and the exit of a process that has used one.

import assert from "node:assert/strict";
import { drain } from "../../mod.ts";
import { startScript } from "../support/child.ts";
import { sleep, waitUntil } from "../support/http.ts";
import { THIS_RUNTIME } from "../support/runtime.ts";
import { createNamespace, KINDS } from "../support/stores.ts";
import { createPayments } from "./fixtures.ts";
import { describeConcurrently, selectForRuntime } from "./scheduling.ts";

describeConcurrently("shutdown", (test) => {
  // Whether a driver keeps a process alive depends on the runtime, so each runtime tests every store.
  for (const kind of KINDS) {
    test(`${kind}: a process exits by itself after drain and close, with an empty stderr`, async () => {
      await using namespace = createNamespace(kind);
      await using child = startScript(THIS_RUNTIME, "child_shutdown.ts", namespace);
      assert.equal(await child.exited, 0);
      assert.deepEqual(child.lines, [{ drained: true, body: "[1]", replayed: "true" }]);
      assert.equal(child.stderr(), "");
    });
  }

  for (const kind of selectForRuntime(KINDS.filter((kind) => kind !== "memory"))) {
    test(`${kind}: close() waits until a running handler is recorded`, async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open();
      const payments = createPayments([store, await namespace.open()]);
      const [pay, payThroughOtherStore] = payments.pay;
      const running = pay();
      await waitUntil(() => payments.runCount === 1);

      const closing = store.close();
      await sleep(50);
      payments.finish();
      await closing;
      assert.equal(await payThroughOtherStore(), "paid");
      assert.equal(payments.runCount, 1);
      await running;
    });
  }

  test("close() stops waiting after its timeoutMs", async () => {
    await using namespace = createNamespace("sqlite");
    const store = await namespace.open();
    const payments = createPayments([store]);
    const running = payments.pay[0]();
    await waitUntil(() => payments.runCount === 1);

    await store.close({ timeoutMs: 10 });
    await assert.rejects(store.inspect("id"), { code: "closed" });
    payments.finish();
    await running;
  });

  test("close() does not wait again for a handler on which drain has timed out", async () => {
    await using namespace = createNamespace("sqlite");
    const store = await namespace.open();
    const payments = createPayments([store]);
    const running = payments.pay[0]();
    await waitUntil(() => payments.runCount === 1);

    assert.equal(await drain(store, { timeoutMs: 10 }), false);
    await store.close({ timeoutMs: 2 ** 31 - 1 });
    payments.finish();
    await running;
  });
});
