import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";
import { idempotency as createMiddleware } from "../../../middleware/express.ts";
import { idempotency } from "../../../middleware/nestjs.ts";
import { idOf, operationOf } from "../../../mod.ts";
import { assertProblem, interceptStore, REPLAYED, retryUntilFinal } from "../../support/http.ts";
import { assertStatus, postOrder, startRequest } from "../client.ts";
import { compareApp } from "../comparison/compare.ts";
import { createGate, createOptions, createProviderError } from "../fixtures.ts";
import { NEST_VERSIONS, serveNest } from "./nest_apps.ts";

const ORDER_IDENTITY = { scope: "ada", method: "POST", path: "/orders", key: "k" };

const createOrder = () => ({ id: crypto.randomUUID() });

function defineTests(entry, nest, Adapter) {
  const { map, race, from, mergeMap, throwError } = nest.rxjs;

  /** Serves `handler` behind the interceptor, between the interceptors `before` and `after`. */
  function serveWithInterceptor(
    handler,
    { options = createOptions(), before = [], after = [], ...route } = {},
  ) {
    const interceptors = [...before, ...options ? [idempotency(options)] : [], ...after];
    const configureApp = (app) => app.useGlobalInterceptors(...interceptors);
    return serveNest(nest, new Adapter(), { handler, configureApp, ...route });
  }

  function serveWithMiddleware(handler) {
    const configureModule = (consumer, controller) =>
      consumer.apply(createMiddleware(createOptions())).forRoutes(controller);
    return serveNest(nest, new Adapter(), { handler, configureModule });
  }

  /** Times out the first request once its handler waits at `gate`. */
  function createTimeout(gate) {
    const timeouts = [from(gate.reached).pipe(mergeMap(() => throwTimeout()))];
    const throwTimeout = () => throwError(() => new nest.RequestTimeoutException());
    return { intercept: (_context, next) => race(next.handle(), ...timeouts.splice(0)) };
  }

  test(`${entry}: an earlier interceptor's 429 after the handler's success keeps the key`, async () => {
    for (const error of [createProviderError(), new nest.HttpException("rate limited", 429)]) {
      const fail = mergeMap(() => Promise.reject(error));
      const before = [{ intercept: (_context, next) => next.handle().pipe(fail) }];
      using app = await serveWithInterceptor(createOrder, { before });
      const response = await postOrder(app);
      await response.text();
      await assertStatus(postOrder(app), response.status, REPLAYED);
    }
  });

  test(`${entry}: a 429 that the handler sets before it returns releases the key`, async () => {
    using app = await serveWithInterceptor((_request, response) => void response.status(429));
    await assertStatus(postOrder(app), 429);
    await assertStatus(postOrder(app), 429);
  });

  const ROUTES = {
    "an object": { handler: () => ({ name: "Zoë" }) },
    "nothing": { handler() {}, decorators: [nest.HttpCode(204), nest.Header("x-a", "1")] },
    "an observable": { handler: () => from([1, 2]) },
    "a redirect": { handler() {}, decorators: [nest.Redirect("/next", 303)] },
    "a file": { handler: () => new nest.StreamableFile(Readable.from(["a", "b"])) },
    "an HttpException": { handler: () => Promise.reject(new nest.ConflictException()) },
    "an error": { handler: () => Promise.reject(new Error("failed")) },
    "its own response": {
      handler: (_request, response) => void setTimeout(() => response.status(202).send("a"), 1),
      sendsResponse: true,
    },
  };
  for (const [name, { handler, ...route }] of Object.entries(ROUTES)) {
    test(`${entry}: ${name} is sent and replayed as without the interceptor`, () =>
      compareApp((options = null) => serveWithInterceptor(handler, { options, ...route })));
  }

  const envelope = { intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))) };

  test(`${entry}: other interceptors transform a response once, and log no error`, async () => {
    using app = await serveWithInterceptor(() => 1, { before: [envelope], after: [envelope] });
    assert.equal(await assertStatus(postOrder(app), 201), '{"data":{"data":1}}');
    assert.equal(await assertStatus(postOrder(app), 201, REPLAYED), '{"data":{"data":1}}');
    assert.deepEqual(app.loggedErrors, []);
  });

  test(`${entry}: other interceptors do not transform a rejection, and log no error`, async () => {
    using app = await serveWithInterceptor(() => 1, { before: [envelope], after: [envelope] });
    await assertStatus(postOrder(app), 201);
    await assertProblem(postOrder(app, { body: "[]" }), 422, "payload_mismatch");
    await assertProblem(postOrder(app, { key: null }), 400, "key_missing");
    assert.deepEqual(app.loggedErrors, []);
  });

  test(`${entry}: an earlier interceptor completes for a replay`, async () => {
    const completions = [Promise.withResolvers(), Promise.withResolvers()];
    const pending = [...completions];
    const observer = {
      intercept: (_context, next) =>
        next.handle().pipe(nest.rxjs.tap({ complete: pending.shift().resolve })),
    };
    using app = await serveWithInterceptor(createOrder, { before: [observer] });
    await assertStatus(postOrder(app), 201);
    await assertStatus(postOrder(app), 201, REPLAYED);
    await Promise.all(completions.map(({ promise }) => promise));
  });

  test(`${entry}: a guard authorizes a replay, and provides the scope`, async () => {
    const guard = {
      canActivate(context) {
        const request = context.switchToHttp().getRequest();
        request.tenant = "acme";
        return request.headers["x-user"] === "admin";
      },
    };
    const options = createOptions({ scope: (request) => request.tenant });
    using app = await serveWithInterceptor(createOrder, {
      options,
      decorators: [nest.UseGuards(guard)],
    });
    await assertStatus(postOrder(app, { user: "admin" }), 201);
    await assertStatus(postOrder(app, { user: "viewer" }), 403);
    await assertStatus(postOrder(app, { user: "admin" }), 201, REPLAYED);
  });

  test(`${entry}: an exception from scope reaches the exception filters`, async () => {
    const options = createOptions({
      scope: () => Promise.reject(new nest.UnauthorizedException()),
    });
    using app = await serveWithInterceptor(assert.fail, { options });
    await assertStatus(postOrder(app), 401);
  });

  for (
    const [kind, serveHandler] of Object.entries({ serveWithInterceptor, serveWithMiddleware })
  ) {
    const label = kind === "serveWithInterceptor" ? entry : `${entry}, with the Express middleware`;

    test(`${label}: operationOf takes the request`, async () => {
      using app = await serveHandler((request) => operationOf(request).id);
      const id = await idOf(ORDER_IDENTITY);
      assert.equal(await assertStatus(postOrder(app), 201), id);
    });

    test(`${label}: a provider's 429 keeps the key`, async () => {
      for (const error of [createProviderError(), { statusCode: 429, message: "rate limited" }]) {
        using app = await serveHandler(() => Promise.reject(error));
        const first = await postOrder(app);
        assert.equal(
          await assertStatus(postOrder(app), first.status, REPLAYED),
          await first.text(),
        );
      }
    });

    test(`${label}: a handler's 404 is recorded`, async () => {
      using app = await serveHandler(() => Promise.reject(new nest.NotFoundException()));
      await assertStatus(postOrder(app), 404);
      await assertStatus(postOrder(app), 404, REPLAYED);
    });
  }

  test(`${entry}: a handler's own 503 is recorded`, async () => {
    using app = await serveWithInterceptor(() =>
      Promise.reject(new nest.ServiceUnavailableException())
    );
    await assertStatus(postOrder(app), 503);
    await assertStatus(postOrder(app), 503, REPLAYED);
  });

  test(`${entry}: a replaced owner sends the recorded response`, async () => {
    const [gate, options] = [createGate(), createOptions()];
    using app = await serveWithInterceptor(() => gate.wait().then(() => "first"), { options });
    using otherApp = await serveWithInterceptor(() => "second", {
      options: { ...options, store: interceptStore(options.store) },
    });
    const first = postOrder(app);
    await gate.reached;
    await options.store.forget(await idOf(ORDER_IDENTITY), { force: true });
    await assertStatus(retryUntilFinal(() => postOrder(otherApp)), 201);
    gate.open();
    assert.equal(await assertStatus(first, 201, REPLAYED), "second");
  });

  test(`${entry}: a ForbiddenException releases the key`, async () => {
    using app = await serveWithInterceptor(() => Promise.reject(new nest.ForbiddenException()));
    await assertStatus(postOrder(app), 403);
    await assertStatus(postOrder(app), 403);
  });

  test(`${entry}: a step's uncaught outcome_unknown is final`, async () => {
    using app = await serveWithInterceptor((request) =>
      operationOf(request).step("mail", assert.fail, { onAbandoned: "refuse" })
    );
    await assertStatus(postOrder(app), 500);
    await assertStatus(postOrder(app), 500);
    await assertProblem(postOrder(app), 500, "outcome_unknown");
  });

  test(`${entry}: a missing route requires no key`, async () => {
    using app = await serveWithInterceptor(createOrder);
    await assertStatus(postOrder(app, { path: "/missing", key: null }), 404);
  });

  test(`${entry}: an interceptor that is bound twice runs the handler once`, async () => {
    const interceptor = idempotency(createOptions());
    const decorators = [nest.UseInterceptors(interceptor)];
    using app = await serveWithInterceptor(createOrder, {
      options: null,
      before: [interceptor],
      decorators,
    });
    await assertStatus(postOrder(app), 201);
    await assertStatus(postOrder(app), 201, REPLAYED);
  });

  test(`${entry}: a response is recorded after its client has disconnected`, async () => {
    const gate = createGate();
    using app = await serveWithInterceptor(() => gate.wait().then(() => "created"));
    const { disconnect } = startRequest(app);
    await gate.reached;
    await disconnect();
    gate.open();
    assert.equal(
      await assertStatus(retryUntilFinal(() => postOrder(app)), 201, REPLAYED),
      "created",
    );
  });

  test(`${entry}: a response whose handler throws midway is not recorded as complete`, async () => {
    function handler(_request, response) {
      (response.raw ?? response).write("a");
      throw new Error("failed");
    }
    using app = await serveWithInterceptor(handler, { sendsResponse: true });
    await assert.rejects(postOrder(app).then((response) => response.text()));
    await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
  });

  test(`${entry}: a handler that exceeds maxRunMs gets outcome_unknown`, async () => {
    const gate = createGate();
    using app = await serveWithInterceptor(gate.wait, { options: createOptions({ maxRunMs: 20 }) });
    await assertProblem(postOrder(app), 500, "outcome_unknown");
    gate.open();
    await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
    assert.deepEqual(app.loggedErrors, []);
  });

  test(`${entry}: a timeout of a returned observable is not recorded`, async () => {
    const gate = createGate();
    using app = await serveWithInterceptor(() => from(gate.wait()), {
      after: [createTimeout(gate)],
    });
    await assertStatus(postOrder(app), 408);
    await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
  });

  test(`${entry}: a handler's own RequestTimeoutException is recorded`, async () => {
    using app = await serveWithInterceptor(() =>
      Promise.reject(new nest.RequestTimeoutException())
    );
    await assertStatus(postOrder(app), 408);
    await assertStatus(postOrder(app), 408, REPLAYED);
  });

  for (const position of ["before", "after"]) {
    test(`${entry}: the lease is kept, with a timeout interceptor ${position}`, async () => {
      const gate = createGate();
      using app = await serveWithInterceptor(gate.wait, { [position]: [createTimeout(gate)] });
      await assertStatus(postOrder(app), 408);
      await assertProblem(postOrder(app), 409, "in_progress");
      gate.open();
      await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
    });

    test(`${entry}: a retry resumes the steps, with a timeout interceptor ${position}`, async () => {
      const gate = createGate();
      const handler = async (request) => {
        const { step } = operationOf(request);
        await step("charge", () => {});
        await gate.wait();
        return await step("ship", ({ attempt }) => ({ attempt }));
      };
      using app = await serveWithInterceptor(handler, { [position]: [createTimeout(gate)] });
      await assertStatus(postOrder(app), 408);
      await assertProblem(postOrder(app), 409, "in_progress");
      gate.open();
      assert.equal(await assertStatus(retryUntilFinal(() => postOrder(app)), 201), '{"attempt":1}');
    });
  }
}

for (const [version, nest] of Object.entries(NEST_VERSIONS)) {
  defineTests(`${version} on Express`, nest, nest.ExpressAdapter);
  defineTests(`${version} on Fastify`, nest, nest.FastifyAdapter);

  const TIMEOUTS = {
    "an Express timer middleware": (gate) => ({
      adapter: new nest.ExpressAdapter(),
      middleware(_req, res, next) {
        gate.timeout ??= gate.reached.then(() => res.sendStatus(503));
        next();
      },
    }),
    "Fastify's handlerTimeout": () => ({
      adapter: new nest.FastifyAdapter({ handlerTimeout: 50 }),
    }),
  };
  for (const [name, createTimeout] of Object.entries(TIMEOUTS)) {
    test(`${version}: after ${name}, the lease is kept`, async () => {
      const gate = createGate();
      const { adapter, middleware } = createTimeout(gate);
      function configureApp(app) {
        if (middleware) app.use(middleware);
        // With a synchronous digest, the handler starts before any timer can fire.
        app.useGlobalInterceptors(idempotency(createOptions({ sha256: "sync" })));
      }
      using app = await serveNest(nest, adapter, { handler: gate.wait, configureApp });
      await assertStatus(postOrder(app, { body: null }), 503);
      await assertProblem(postOrder(app, { body: null }), 409, "in_progress");
      gate.open();
      await assertProblem(
        retryUntilFinal(() => postOrder(app, { body: null })),
        500,
        "outcome_unknown",
      );
    });
  }
}

test("a context other than HTTP is passed to its handler unprotected", () => {
  const context = { getType: () => "rpc", getArgs: () => [{ method: "POST" }] };
  const observable = {};
  assert.equal(
    idempotency(createOptions()).intercept(context, { handle: () => observable }),
    observable,
  );
});

test("passing the factory as an interceptor causes an error that shows the correct call", () => {
  assert.throws(() => new idempotency(), /@UseInterceptors\(idempotency\(options\)\)/);
});
