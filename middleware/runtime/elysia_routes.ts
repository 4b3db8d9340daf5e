// Elysia runs a route's hooks in the order of their registration, so a plugin's hook runs before those
// of a later guard, of a macro and of the route itself. It has no public API to run after them, and its
// `group()` and `guard()` discard a plugin's `wrap`. This module intercepts three methods of its class:
//
//   add   (private) registers a route, again in each enclosing group, guard and instance
//   _use  (private) merges an instance into its parent
//   use   calls `_use`, which for a promise happens after `use` has returned
//
// They behave as before for an app without a marker hook. It also calls the private `wrap`, because no
// hook receives the final response: `mapResponse` may even get fields that a schema then removes. There
// is no safe fallback, so `getResponseMapper` throws at start-up if a private member is missing.

/** A hook as Elysia stores it. */
interface Hook {
  fn: object;
  subType?: "resolve";
}

interface Hooks {
  beforeHandle?: object | object[];
}

export type Fetch = (request: Request, ...rest: unknown[]) => Response | Promise<Response>;

/** Adds the status and the headers of `set` to a response. */
export type MapResponse = (
  response: Response,
  set: object,
  request: Request,
) => Response | Promise<Response>;

/** The members of an Elysia instance that are used. */
export interface App {
  config: { aot?: boolean };
  "~adapter": { handler: { mapResponse: MapResponse } };
  event: Hooks;
  routes: { method: string; hooks: Hooks }[];
  promisedModules: { size: number };
  extender: { higherOrderFunctions: Hook[] };
  add(method: string, path: string, handler: unknown, hooks?: Hooks, ...rest: unknown[]): void;
  applyMacro(hooks: Hooks): void;
  use(plugin: unknown): App;
  _use(plugin: unknown): App;
  resolve(options: { as: "scoped" }, hook: object): App;
  wrap(wrapFetch: (fetch: Fetch) => Fetch): void;
  onRequest(hook: (context: { status(code: number): object }) => void): void;
}

/** The functions that a plugin adds to each route that its marker applies to. */
export interface RouteExtension {
  /** A hook that does nothing. Elysia's own scoping rules decide which routes it applies to. */
  marker: object;
  /** A `resolve` hook that runs after every other hook, directly before the handler. */
  lastHook: object;
  isProtected(method: string): boolean;
  wrapFetch(fetch: Fetch): Fetch;
  wrapHandler(handler: unknown): unknown;
}

const extensionsByMarker = new WeakMap<object, RouteExtension>();
const interceptedPrototypes = new WeakSet<App>();

/** Checks that `app` has every private member that is used, and returns its `mapResponse`. */
export function getResponseMapper(app: App): MapResponse {
  const mapResponse = app?.["~adapter"]?.handler?.mapResponse;
  const methods = [mapResponse, app?.add, app?._use, app?.applyMacro, app?.wrap];
  const hasMethods = methods.every((method) => typeof method === "function");
  if (!hasMethods || !Array.isArray(app.extender?.higherOrderFunctions)) {
    throw new TypeError("idempotency() must be passed to use() of an Elysia 1.4 app");
  }
  if (app.config.aot === false) throw new TypeError('Idempotency needs Elysia\'s default "aot"');
  return mapResponse;
}

/** Gives `hook` the source text of `original`. Elysia compiles a route from its hooks' source. */
export function overrideSource<F extends object>(hook: F, original: unknown): F {
  // A bound function has no source, and may use any of these members.
  const isBound = String(original).includes("[native code]");
  const source = isBound ? "({ headers, query, cookie, server }) => {}" : String(original);
  return Object.assign(hook, { toString: () => source });
}

/** Applies `extension` to the routes that are added to `app` after this call. */
export function extendLaterRoutes(app: App, extension: RouteExtension): void {
  extensionsByMarker.set(extension.marker, extension);
  interceptMethods(findDeclaringPrototype(app));
  // A hook that is added directly may also reach earlier routes, which can share the app's hook list.
  const plugin: App = Reflect.construct(app.constructor, []);
  app.use(plugin.resolve({ as: "scoped" }, extension.marker));
}

function findDeclaringPrototype(app: App): App {
  return Object.hasOwn(app, "add") ? app : findDeclaringPrototype(Object.getPrototypeOf(app));
}

function interceptMethods(prototype: App): void {
  if (interceptedPrototypes.has(prototype)) return;
  interceptedPrototypes.add(prototype);
  const { add, use, _use } = prototype;
  // The original `use` may be running now, or its arguments may be under evaluation.
  let useDepth = 1;
  queueMicrotask(() => useDepth--);

  prototype.add = function (method, path, handler, hooks, ...rest): void {
    for (const extension of new Set([...listExtensions(this.event), ...listExtensions(hooks)])) {
      if (!appliesToMethod(extension, method)) continue;
      const wrappers = this.extender.higherOrderFunctions;
      if (!wrappers.some(({ fn }) => fn === extension.wrapFetch)) this.wrap(extension.wrapFetch);
      handler = extension.wrapHandler(handler);
      hooks ??= {};
      // Macros append their hooks, so they are expanded first.
      this.applyMacro(hooks);
      hooks = appendHook(hooks, extension.lastHook);
    }
    return add.call(this, method, path, handler, hooks, ...rest);
  };

  prototype.use = function (plugin): App {
    useDepth++;
    try {
      return use.call(this, plugin);
    } finally {
      useDepth--;
    }
  };

  prototype._use = function (plugin): App {
    const app = _use.call(this, plugin);
    if (!Object.prototype.isPrototypeOf.call(prototype, plugin as App)) return app;
    // An instance that has no protected route after the marker exists to pass it on to its parent.
    const { event, routes } = plugin as App;
    for (const extension of listExtensions(event)) {
      if (listExtensions(app.event).includes(extension)) continue;
      const hasRoute = routes.some(({ method, hooks }) =>
        appliesToMethod(extension, method) && listExtensions(hooks).includes(extension)
      );
      if (hasRoute) continue;
      if (useDepth === 0 && app.promisedModules.size > 0) checkNoRouteIsMissed(app, extension);
      extendLaterRoutes(app, extension);
    }
    return app;
  };
}

/** Called when a promise passes `extension` on to `app`, whose routes may follow `use(promise)`. */
function checkNoRouteIsMissed(app: App, extension: RouteExtension): void {
  const hasUnprotectedRoute = app.routes.some(({ method, hooks }) =>
    appliesToMethod(extension, method) && listExtensions(hooks).length === 0
  );
  if (!hasUnprotectedRoute) return;
  // Elysia only logs the error of a promise, and would serve the routes. So this error is uncaught.
  queueMicrotask(() => {
    throw new TypeError(
      "use() received a promise of an instance with idempotency(), which resolved after the " +
        "routes were added and does not protect them: await the promise before use()",
    );
  });
}

function appliesToMethod(extension: RouteExtension, method: string): boolean {
  return method === "ALL" || extension.isProtected(method);
}

function listHooks(hooks: Hooks | undefined): Hook[] {
  return [hooks?.beforeHandle || []].flat().map((hook) =>
    "fn" in hook ? hook as Hook : { fn: hook }
  );
}

function listExtensions(hooks: Hooks | undefined): RouteExtension[] {
  return listHooks(hooks).flatMap(({ fn }) => extensionsByMarker.get(fn) ?? []);
}

/** Returns a copy of `hooks` in which `fn` occurs once, at the end. */
function appendHook(hooks: Hooks, fn: object): Hooks {
  const otherHooks = listHooks(hooks).filter((hook) => hook.fn !== fn);
  return { ...hooks, beforeHandle: [...otherHooks, { fn, subType: "resolve" }] };
}
