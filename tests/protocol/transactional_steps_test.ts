// Steps in transactions, with each Postgres driver and with `TestStore`.

import assert from "node:assert/strict";
import { drain } from "../../mod.ts";
import { PostgresStore } from "../../stores/postgres/mod.ts";
import { TestStore } from "../../testing/mod.ts";
import { assertProblem, readText, REPLAYED, startTestServer, waitUntil } from "../support/http.ts";
import { THIS_RUNTIME } from "../support/runtime.ts";
import { createNamespace, sql } from "../support/stores.ts";
import { RUNTIME_DRIVER } from "./atomically/drivers.ts";
import { assertStatus, createJob, rejectAsDown } from "./fixtures.ts";
import { describeConcurrently } from "./scheduling.ts";

const NOT_COMMITTED = { code: "not_committed" };

function rollBack() {
  return Promise.reject(new Error("roll back"));
}

/** A store, `transact((transaction, insertRow) => …)`, and `listRows` for the committed names. */
async function openPostgres(stack, isolationLevel) {
  const namespace = stack.use(createNamespace("postgres"));
  const { schema } = namespace.options;
  const connection = stack.use(await RUNTIME_DRIVER.connect(namespace.url));
  const store = new PostgresStore(connection.query, { schema, autoPurge: false });
  await store.ready();
  await sql(`create table ${schema}.rows (name text)`);

  function transact(work) {
    return connection.transaction(isolationLevel, (query) => {
      const insertRow = (name) =>
        query(`insert into ${schema}.rows values ($1) returning name`, [name]);
      return work(store.within(query), insertRow);
    });
  }
  async function listRows() {
    const rows = await sql(`select name from ${schema}.rows`);
    return rows.map(({ name }) => name).sort();
  }
  return { store, transact, listRows };
}

/** As `openPostgres`. */
function openTestStore() {
  const store = new TestStore();
  const names = [];

  function transact(work) {
    return store.transaction((transaction) => {
      function insertRow(name) {
        transaction.onCommit(() => names.push(name));
        return [{ name }];
      }
      return work(transaction, insertRow);
    });
  }
  return { store, transact, listRows: () => names.toSorted() };
}

function describeTransactionalSteps(databaseName, openDatabase) {
  /**
   * `work` gets the operation's members, `transact`, and `runInsertStep(name, beforeCommit)`, which
   * runs a step that inserts its own name in a transaction of its own.
   */
  async function startJob(work, options) {
    const stack = new AsyncDisposableStack();
    const { store, transact, listRows } = await openDatabase(stack);
    stack.defer(() => drain(store, { timeoutMs: 5000 }));
    const call = createJob(({ step, atomically, attempt }) => {
      function runInsertStep(name, beforeCommit) {
        return transact(async (transaction, insertRow) => {
          const rows = await step(name, transaction, () => insertRow(name));
          await beforeCommit?.();
          return { rows };
        });
      }
      return work({ step, atomically, attempt, transact, runInsertStep });
    }, { store, ...options });
    return { call, listRows, [Symbol.asyncDispose]: () => stack.disposeAsync() };
  }

  describeConcurrently(`transactional steps with ${databaseName}`, (test) => {
    test("each commits once over all attempts, which get its rows as a plain array", async () => {
      await using job = await startJob(async ({ runInsertStep, step, attempt }) => {
        assert.deepEqual(await runInsertStep("order"), { rows: [{ name: "order" }] });
        await step("charge", () => attempt);
        await runInsertStep("payment", attempt === 1 ? rollBack : undefined);
        if (attempt === 2) throw new Error("after the commit");
        return attempt;
      });
      await assert.rejects(job.call(), /roll back/);
      await assert.rejects(job.call(), /after the commit/);
      assert.equal(await job.call(), 3);
      assert.equal(await job.call(), 3);
      assert.deepEqual(await job.listRows(), ["order", "payment"]);
    });

    test("a step may be retried after a rollback, but not after a commit", async () => {
      await using job = await startJob(async ({ runInsertStep }) => {
        await assert.rejects(runInsertStep("order", rollBack), /roll back/);
        await runInsertStep("order");
        await assert.rejects(runInsertStep("order"), /"order" is used twice/);
      });
      await job.call();
      assert.deepEqual(await job.listRows(), ["order"]);
    });

    test("after a swallowed rollback, later steps, atomically and a success all throw", async () => {
      await using job = await startJob(async (operation) => {
        const { runInsertStep, step, atomically, transact, attempt } = operation;
        if (attempt === 3) return await runInsertStep("order");
        await runInsertStep("order", rollBack).catch(() => {});
        await assert.rejects(step("charge", assert.fail), NOT_COMMITTED);
        if (attempt === 2) return "success";
        await assert.rejects(runInsertStep("payment"), NOT_COMMITTED);
        await transact((transaction) => atomically(transaction, assert.fail));
      });
      await assert.rejects(job.call(), NOT_COMMITTED);
      await assert.rejects(job.call(), NOT_COMMITTED);
      await job.call();
      assert.deepEqual(await job.listRows(), ["order"]);
    });

    const FAILING_WORK = {
      "throws": { finishWork: rollBack, message: /roll back/ },
      "returns an unserializable value": {
        finishWork: () => ({ close() {} }),
        message: /value\.close cannot be/,
      },
    };
    for (const [failure, { finishWork, message }] of Object.entries(FAILING_WORK)) {
      test(`work that ${failure} is rolled back, even if its caller commits`, async () => {
        await using job = await startJob(({ step, transact }) =>
          transact(async (transaction, insertRow) => {
            async function work() {
              await insertRow("order");
              return finishWork();
            }
            await assert.rejects(step("order", transaction, work), message);
          })
        );
        await assert.rejects(job.call(), NOT_COMMITTED);
        assert.deepEqual(await job.listRows(), []);
      });
    }

    test("concurrent transactional and plain steps each commit once", async () => {
      await using job = await startJob(({ runInsertStep, step }) =>
        Promise.all([
          step("x", () => 1),
          runInsertStep("a"),
          step("y", () => 2),
          runInsertStep("b"),
        ])
      );
      // Under a snapshot, a step that has waited for the lock fails to serialize, and a retry resumes.
      await waitUntil(() =>
        job.call().catch((error) => assert.match(error.message, /serialize|not commit/))
      );
      assert.deepEqual(await job.listRows(), ["a", "b"]);
    });

    /** A step with the `transaction` option that inserts its own name. */
    function insertOwnName(step, name, transaction) {
      return step(name, ({ tx: insertRow }) => insertRow(name), { transaction });
    }

    test("with the transaction option, a stored step opens no transaction", async () => {
      await using job = await startJob(async ({ step, transact, attempt }) => {
        const rows = await insertOwnName(step, "order", attempt === 1 ? transact : assert.fail);
        return attempt === 1 ? await rollBack() : rows;
      });
      await assert.rejects(job.call(), /roll back/);
      assert.deepEqual(await job.call(), [{ name: "order" }]);
      assert.deepEqual(await job.listRows(), ["order"]);
    });

    test("with the transaction option, a retry completes after a failure to connect", async () => {
      await using stack = new AsyncDisposableStack();
      const { store, transact, listRows } = await openDatabase(stack);
      using app = startTestServer(async (_, { step, attempt }) => {
        await insertOwnName(step, "order", attempt === 1 ? rejectAsDown : transact);
        return new Response(null, { status: 201 });
      }, { store });
      await assertStatus(app.post(), 599);
      await assertStatus(app.post(), 201);
      assert.deepEqual(await listRows(), ["order"]);
    });

    test("with the transaction option, a commit whose reply is lost yields the value", async () => {
      await using job = await startJob(({ step, transact }) =>
        insertOwnName(step, "order", (run) => transact(run).then(rejectAsDown))
      );
      assert.deepEqual(await job.call(), [{ name: "order" }]);
      assert.deepEqual(await job.listRows(), ["order"]);
    });

    test("with the transaction option, a failed commit is the step's stored failure", async () => {
      await using job = await startJob(async ({ step, transact, attempt }) => {
        const failCommit = (run) => transact((...args) => run(...args).then(rollBack));
        await insertOwnName(step, "order", attempt === 1 ? failCommit : transact)
          .catch(() => insertOwnName(step, "backorder", transact));
        if (attempt === 1) await rejectAsDown();
      });
      await assert.rejects(job.call(), /down/);
      await job.call();
      assert.deepEqual(await job.listRows(), ["backorder"]);
    });

    test("the transaction option may retry after a rollback, and after a lost reply", async () => {
      await using job = await startJob(({ step, transact }) =>
        insertOwnName(step, "order", (run) =>
          transact((...args) => run(...args).then(rollBack))
            .catch(() => transact(run).then(rejectAsDown))
            .catch(() => transact(run)))
      );
      assert.deepEqual(await job.call(), [{ name: "order" }]);
      assert.deepEqual(await job.listRows(), ["order"]);
    });

    test("with the transaction option, a name that is used twice is a TypeError", async () => {
      await using job = await startJob(async ({ step, transact }) => {
        await insertOwnName(step, "order", transact);
        await insertOwnName(step, "order", transact);
      });
      await assert.rejects(job.call(), /"order" is used twice/);
    });

    test("a failure in the handler's own transaction is stored before the next step", async () => {
      await using job = await startJob(async ({ step, transact, runInsertStep, attempt }) => {
        await transact((transaction, insertRow) =>
          step("order", transaction, () => attempt === 1 ? rollBack() : insertRow("order"))
        ).catch(() => runInsertStep("backorder"));
        if (attempt === 1) await rejectAsDown();
      });
      await assert.rejects(job.call(), /down/);
      await job.call();
      assert.deepEqual(await job.listRows(), ["backorder"]);
    });

    /** Each `misuse` gets the operation, and an open transaction with its `insertRow`. */
    const DEADLOCKS = {
      "a plain step before an earlier step's commit": {
        message: /open transaction/,
        async misuse({ step }, transaction, insertRow) {
          await step("order", transaction, () => insertRow("order"));
          await step("next", assert.fail);
        },
      },
      "a second step in one transaction": {
        message: /own transaction/,
        async misuse({ step }, transaction, insertRow) {
          await step("order", transaction, () => insertRow("order"));
          await step("next", transaction, assert.fail);
        },
      },
      "a step inside a transactional step": {
        message: /inside a step/,
        misuse: ({ step }, transaction) =>
          step("order", transaction, () => step("next", assert.fail)),
      },
      "a step inside atomically": {
        message: /atomically/,
        misuse: ({ step, atomically }, transaction) =>
          atomically(transaction, () => step("next", assert.fail)),
      },
      "atomically inside a step": {
        message: /inside a step/,
        misuse: ({ step, atomically }, transaction) =>
          step("order", transaction, () => atomically(transaction, assert.fail)),
      },
    };
    for (const [description, { message, misuse }] of Object.entries(DEADLOCKS)) {
      test(`${description} is a TypeError instead of a deadlock`, async () => {
        await using job = await startJob(
          (operation) => operation.transact((...args) => misuse(operation, ...args)),
          { storeTimeoutMs: 1000 },
        );
        await assert.rejects(job.call(), { name: "TypeError", message });
        assert.deepEqual(await job.listRows(), []);
      });
    }

    test("atomically ends an operation that has steps, and rolls a 5xx back", async () => {
      await using stack = new AsyncDisposableStack();
      const { store, transact, listRows } = await openDatabase(stack);
      using app = startTestServer(async (_, { step, atomically, attempt }) => {
        if (attempt === 2) throw new Error("before any step");
        await transact(async (transaction, insertRow) => {
          await step("order", transaction, () => insertRow("order"));
          if (attempt === 1) await rollBack();
        });
        return await transact((transaction, insertRow) =>
          atomically(transaction, async () => {
            await insertRow("payment");
            return new Response("paid", { status: attempt === 3 ? 502 : 201 });
          })
        );
      }, { store });

      for (const status of [599, 599, 502]) await assertStatus(app.post(), status);
      await assertProblem(app.post({ body: "1" }), 422, "payload_mismatch");
      assert.equal(await readText(app.post()), await readText(app.post(), REPLAYED));
      assert.deepEqual(await listRows(), ["order", "payment"]);
      assert.equal((await store.inspect(app.runs[0].id)).progress, "");
    });
  });
}

describeTransactionalSteps(RUNTIME_DRIVER.name, (stack) => openPostgres(stack, "read committed"));
if (THIS_RUNTIME === "deno") {
  describeTransactionalSteps("TestStore", openTestStore);
  describeTransactionalSteps(
    `${RUNTIME_DRIVER.name}, serializable`,
    (stack) => openPostgres(stack, "serializable"),
  );
}
