// Whatever a handler returns or throws reaches the first client as it does from Elysia alone.

import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { cors } from "@elysiajs/cors";
import { Elysia, file, NotFoundError, sse, status, t } from "elysia";
import { sleep } from "../../support/http.ts";
import { THIS_RUNTIME } from "../../support/runtime.ts";
import { createOptionalPlugin, listenWithElysia } from "../elysia_app.ts";
import { compareApp } from "./compare.ts";

class Order {
  id = 1;
  toString() {
    return JSON.stringify(this);
  }
}

class DeclinedError extends Error {
  toResponse() {
    return Response.json({ declined: true }, { status: 402 });
  }
}

function throwValue(thrown) {
  throw thrown;
}

const SIGNED = {
  cookie: t.Cookie({ sid: t.Optional(t.String()) }, { secrets: "s", sign: ["sid"] }),
};

/** A handler, or a handler and its route's options. */
const ROUTES = {
  "an object": ({ body }) => ({ body }),
  "an array": () => [1, 2],
  "a string": () => "Zoë",
  "a number": () => 0,
  "nothing": () => {},
  "null": () => null,
  "an instance of a class": () => new Order(),
  "a promise": () => sleep(1, { id: 1 }),
  "a function": () => () => "late",
  "status()": ({ status }) => status(201, { id: 1 }),
  "status() by name": ({ status }) => status("Payment Required"),
  "set": ({ set }) => {
    set.status = "Created";
    set.headers.Location = "/orders/1";
    return "made";
  },
  "a Response": () => new Response("hi", { status: 202, headers: { etag: '"1"' } }),
  "a Response and set": ({ set }) => {
    set.status = 201;
    set.headers["x-a"] = "b";
    return Response.json({ id: 1 });
  },
  "an outer header that is deleted": ({ set }) => delete set.headers.vary,
  "a redirect": ({ redirect }) => redirect("https://example.com/next", 303),
  "a 307": ({ redirect }) => redirect("https://example.com/next", 307),
  "bytes": () => Uint8Array.of(0, 255, 128),
  "a blob": () => new Blob(["a,b"], { type: "text/csv" }),
  "a File": () => new File(["PK"], "a.zip", { type: "application/zip" }),
  "file()": () => file(fileURLToPath(new URL("../../../package.json", import.meta.url))),
  "a stream of bytes": () => new Blob([Uint8Array.of(0, 255, 128)]).stream(),
  "cookies": ({ cookie }) => {
    cookie.a.value = "1";
    cookie.b.set({ value: "2", httpOnly: true });
    return "ok";
  },
  "a cookie as a header, and a Response": ({ set }) => {
    set.headers["set-cookie"] = ["a=1", "b=2"];
    return Response.json({});
  },
  "a signed cookie, and a Response": [({ cookie }) => {
    cookie.sid.value = "1";
    return Response.json({});
  }, SIGNED],
  "a value from which the schema removes a field": [() => ({ id: 1, secret: 2 }), {
    response: t.Object({ id: t.Number() }),
  }],
  "a value that the schema rejects": [() => ({ id: "a" }), {
    response: t.Object({ id: t.Number() }),
  }],
  "a value that afterHandle replaces": [() => 1, {
    afterHandle: ({ responseValue }) => [responseValue],
  }],
  "a signed cookie from beforeHandle": [() => 1, {
    ...SIGNED,
    beforeHandle({ cookie }) {
      cookie.sid.value = "1";
    },
  }],
  "the request's own body": ({ request }) => request.text(),
  "a body that is not parsed": [({ request }) => request.text(), { parse: "none" }],
  "a value that mapResponse replaces": [() => 1, {
    mapResponse: ({ responseValue }) => [responseValue],
  }],
  "a value from which the schema removes a field after afterHandle": [
    () => ({ id: 1, secret: 2 }),
    {
      response: t.Object({ id: t.Number() }),
      afterHandle() {},
    },
  ],
  "a throw": () => throwValue(new Error("Failed")),
  "a throw that the route's error hook handles": [() => throwValue(new Error("Failed")), {
    error: () => "sorry",
  }],
  "a returned Error": () => new Error("Returned"),
  "a thrown status()": () => throwValue(status(402, { declined: true })),
  "a thrown NotFoundError": () => throwValue(new NotFoundError()),
  "a thrown error with toResponse()": () => throwValue(new DeclinedError()),
};

/** On other runtimes, Elysia fails to send these even without the plugin. */
const BUN_ROUTES = {
  "status(204)": ({ status }) => status(204),
  "a generator": function* () {
    yield "a";
    yield "b";
  },
  "a slow generator that sets a header": async function* ({ set }) {
    set.headers["x-a"] = "b";
    yield { a: 1 };
    await sleep(15);
    yield { b: 2 };
  },
  "a generator that sets a cookie": async function* ({ cookie }) {
    cookie.a.value = "1";
    yield "a";
  },
  "events": async function* () {
    yield sse("a");
    await sleep(15);
    yield sse({ event: "end", data: "b" });
  },
};
if (THIS_RUNTIME === "bun") Object.assign(ROUTES, BUN_ROUTES);

const wrapInEnvelope = ({ responseValue }) => Response.json({ data: responseValue });

/** Each creates an app and calls `addRoute`, which adds the plugin and then the route. */
const APPS = {
  "alone": (addRoute) => addRoute(new Elysia()),
  "in a group behind cors()": (addRoute) =>
    new Elysia().use(cors()).group("", (group) => addRoute(group)),
};

const REQUEST = {
  headers: { "content-type": "application/json", "origin": "https://shop.example" },
  body: '{"a":1}',
};

for (const [layout, createApp] of Object.entries(APPS)) {
  for (const [name, route] of Object.entries(ROUTES)) {
    test(`Elysia, ${layout}: ${name} is sent and replayed unchanged`, async () => {
      const serveApp = (options) =>
        listenWithElysia(
          createApp((app) =>
            app.use(createOptionalPlugin(options)).post("/orders", ...[route].flat())
          ),
        );
      await compareApp(serveApp, REQUEST);
    });
  }
}

const HOOKS = {
  "afterHandle": (app) => app.onAfterHandle(({ responseValue }) => ({ data: responseValue })),
  "mapResponse": (app) => app.mapResponse(wrapInEnvelope),
};

for (const [layout, createApp] of Object.entries(APPS)) {
  for (const [name, addHook] of Object.entries(HOOKS)) {
    test(`Elysia, ${layout}: the envelope of an earlier ${name} is added once`, async () => {
      const serveApp = (options) =>
        listenWithElysia(
          createApp((app) =>
            addHook(app).use(createOptionalPlugin(options)).post("/orders", () => [1])
          ),
        );
      await compareApp(serveApp, REQUEST);
    });
  }

  test(`Elysia, ${layout}: the response of an earlier onError is recorded`, async () => {
    const addRoute = (app, options) =>
      app.onError(() => {}).onError(({ error }) => status(402, { reason: error.message }))
        .use(createOptionalPlugin(options)).post(
          "/orders",
          () => throwValue(new Error("Declined")),
        );
    await compareApp(
      (options) => listenWithElysia(createApp((app) => addRoute(app, options))),
      REQUEST,
    );
  });
}

const PART = '--b\r\nContent-Disposition: form-data; name="a"\r\n\r\nZoë\r\n--b--\r\n';
const BODIES = {
  "application/json": '\ufeff{"a":"Zoë"}',
  "text/plain": "Zoë",
  "application/x-www-form-urlencoded": "a=1&b=x+y",
  "multipart/form-data; boundary=b": PART,
  "application/octet-stream": Uint8Array.of(0, 255, 128),
};

for (const [type, body] of Object.entries(BODIES)) {
  test(`Elysia parses ${type} as it does without the plugin`, async () => {
    const echo = ({ body }) => [body instanceof ArrayBuffer ? [...new Uint8Array(body)] : body];
    const serveApp = (options) =>
      listenWithElysia(new Elysia().use(createOptionalPlugin(options)).post("/orders", echo));
    await compareApp(serveApp, { headers: { "content-type": type }, body });
  });
}
