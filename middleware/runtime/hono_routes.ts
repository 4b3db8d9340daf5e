// The entries that Hono's router has matched for a request, in the order in which they run. They are read
// from the private match result, because Hono 5 has no `matchedRoutes`. Fallback: there are no entries,
// so a router's 404 and a later timeout's response are recorded.

/** Hono distinguishes a middleware from a handler by its second parameter. */
export type Middleware = (c: never, next: () => Promise<void>) => unknown;

interface Route {
  /** `"ALL"` for `app.use()` and `app.all()`. */
  method: string;
  path: string;
  handler: Middleware;
}

/** The function that Hono calls, and the route as it was registered. All requests share the pair. */
export type RouteEntry = [handler: Middleware, route: Route];

type MatchResult = [[RouteEntry, unknown][]];

/** The key under which `hono/route` reads the match result. Hono before 4.8 has none. */
let matchResultKey: symbol | undefined;

/** Returns the entry that is running, and those after it. */
export function listRemainingEntries(request: { routeIndex: number }): RouteEntry[] {
  if (!matchResultKey || !(matchResultKey in request)) {
    matchResultKey = Object.getOwnPropertySymbols(Object.getPrototypeOf(request))[0];
  }
  const matchResult: MatchResult | undefined = Reflect.get(request, matchResultKey!);
  if (!Array.isArray(matchResult?.[0])) return [];
  return matchResult[0].slice(request.routeIndex).map(([entry]) => entry);
}

/** Whether `entries` contains only `middleware`, so that the router's `notFound` comes next. */
export function hasOnlyMiddleware(entries: RouteEntry[], middleware: Middleware): boolean {
  return entries.length > 0 && entries.every(([, route]) => getHandler(route) === middleware);
}

/** Whether all of `entries` are from `app.use()`. One of them may respond, or else `notFound` does. */
export function hasNoRoute(entries: RouteEntry[]): boolean {
  return entries.length > 0 &&
    entries.every(([, route]) => route.method === "ALL" && isMiddleware(route));
}

/** Whether the first route after the running entry lists `middleware` before its handler. */
export function isRepeatedOnRoute(entries: RouteEntry[], middleware: Middleware): boolean {
  let routePath: string | undefined;
  for (const [, route] of entries.slice(1)) {
    if (!isMiddleware(route)) return false;
    if (route.method === "ALL") continue;
    routePath ??= route.path;
    if (route.path !== routePath) return false;
    if (getHandler(route) === middleware) return true;
  }
  return false;
}

function isMiddleware(route: Route): boolean {
  return getHandler(route).length > 1;
}

/** `app.route()` wraps each handler of a sub-app that has its own `onError`. */
function getHandler({ handler }: Route): Middleware {
  while ("__COMPOSED_HANDLER" in handler) handler = handler.__COMPOSED_HANDLER as Middleware;
  return handler;
}
