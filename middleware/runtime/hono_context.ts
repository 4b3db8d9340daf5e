// Hono gives all of a request's middleware one context, which holds one response. A middleware that
// stops waiting for `next()`, as `timeout()` does, responds while the handler still runs, and Hono then
// discards the handler's response. That response is the outcome, so the retry must receive it.
//
// So when a middleware responds early, the context is split: that middleware and those before it get a
// copy behind the same object. The async context identifies the caller of each member. This
// overrides members of the context and wraps the router's entries. It throws unless `res` is an accessor.

import { AsyncLocalStorage } from "node:async_hooks";
import type { Middleware, RouteEntry } from "./hono_routes.ts";
import { findStaticBody, markStaticBody } from "./static_body.ts";

/** The members of Hono's context that are used. */
interface Context {
  req: { raw: Request };
  res: Response | undefined;
  error: Error | undefined;
  finalized: boolean;
  header(name: string, value: string | undefined, options?: { append: boolean }): void;
  newResponse(body: null): Response;
}

type Next = () => Promise<void>;

const STATE = Symbol("response state");
type IsolatedContext = Context & { [STATE]: ResponseState };

interface ResponseState {
  isRunning: boolean;
  /** Replaces the context's own `error`. */
  error: Error | undefined;
  /** The minimum depth that may set the handler's response: that of the innermost pending `next()`. */
  ownerDepth: number;
  /** The lower bound of `ownerDepth`. It is above 0 once a later middleware has responded early. */
  minOwnerDepth: number;
  nextCallCount: number;
  /** The `next()` calls of later middleware that have not settled. */
  pendingCalls?: Set<Promise<void>>;
  /** Lets Hono send an early response. */
  resumeHono(): void;
}

/** A handler's async resources may keep this alive, so it does not reference the context. */
interface Caller {
  state: ResponseState;
  /** The number of later middleware whose `next()` the caller runs in. */
  depth: number;
}

/** The members of a context that create or hold its response. */
const RESPONSE_MEMBERS = [
  "res",
  "error",
  "finalized",
  "header",
  "status",
  "newResponse",
  "body",
  "text",
  "json",
  "html",
  "redirect",
];

const callers = new AsyncLocalStorage<Caller>();
const trackedMiddleware = new WeakSet<Middleware>();

/**
 * Runs `work`, whose response in `c` is not replaced by an early one. Resolves when `work` does, or
 * when a later middleware has responded early.
 */
export function runIsolated(c: Context, work: () => Promise<void>): Promise<void> {
  if (STATE in c && isOwner(c as IsolatedContext)) return work();
  if (!("res" in Object.getPrototypeOf(c))) {
    throw new TypeError('This version of Hono is not supported: its context has no "res" accessor');
  }
  return new Promise((resumeHono, reject) => {
    const state = {
      isRunning: true,
      error: c.error,
      ownerDepth: 0,
      minOwnerDepth: 0,
      nextCallCount: 0,
      resumeHono,
    };
    (c as IsolatedContext)[STATE] = state;
    // Hono sets one of these two first when it responds.
    Object.defineProperty(c, "res", RESPONSE_ACCESSOR);
    Object.defineProperty(c, "error", ERROR_ACCESSOR);
    callers.run({ state, depth: 0 }, work).finally(() => {
      state.isRunning = false;
    }).then(resumeHono, reject);
  });
}

/**
 * Calls `next` within `runIsolated`, and waits for the handler even if later middleware does not.
 * Resolves with whether every later entry called `next()`, so that the router's `notFound` ran.
 */
export async function runUntilHandlerEnds(
  c: Context,
  next: Next,
  entries: RouteEntry[],
): Promise<boolean> {
  // The first entry is running.
  for (let index = 1; index < entries.length; index++) trackMiddleware(entries[index]!);
  await next();
  const state = (c as IsolatedContext)[STATE];
  if (state.minOwnerDepth > 0) state.resumeHono();
  while (state.pendingCalls?.size) await Promise.allSettled(state.pendingCalls);
  state.ownerDepth = 0;
  return state.nextCallCount === entries.length - 1;
}

/** Replaces the entry's function, once, with one that tracks its `next()` in protected requests. */
function trackMiddleware(entry: RouteEntry): void {
  const [middleware] = entry;
  if (middleware.length === 1 || trackedMiddleware.has(middleware)) return;
  entry[0] = (c, next) => middleware(c, STATE in c ? () => trackCall(c, next) : next);
  trackedMiddleware.add(entry[0]);
}

function trackCall(c: IsolatedContext, next: Next): Promise<void> {
  const state = c[STATE];
  const depth = state.ownerDepth++;
  state.nextCallCount++;
  const call = callers.run({ state, depth: depth + 1 }, next).finally(() => {
    state.ownerDepth = Math.max(depth, state.minOwnerDepth);
    state.pendingCalls!.delete(call);
  });
  (state.pendingCalls ??= new Set()).add(call);
  return call;
}

const RESPONSE_ACCESSOR: PropertyDescriptor = {
  configurable: true,
  get(this: IsolatedContext): Response {
    return Reflect.get(Object.getPrototypeOf(this), "res", this);
  },
  set(this: IsolatedContext, response: Response | undefined): void {
    if (isEarlyResponse(this)) splitContext(this).res = response;
    else setResponse(this, response);
  },
};

const ERROR_ACCESSOR: PropertyDescriptor = {
  configurable: true,
  get(this: IsolatedContext): Error | undefined {
    return this[STATE].error;
  },
  set(this: IsolatedContext, error: Error | undefined): void {
    if (isEarlyResponse(this)) splitContext(this).error = error;
    else this[STATE].error = error;
  },
};

/** Whether the caller may set the handler's response. */
function isOwner(c: IsolatedContext): boolean {
  const caller = callers.getStore();
  return caller?.state === c[STATE] && caller.depth >= caller.state.ownerDepth;
}

function isEarlyResponse(c: IsolatedContext): boolean {
  return c[STATE].isRunning && !isOwner(c);
}

/** Sets `response` within `runIsolated`, without merging the context's headers into it. */
export function replaceResponse(c: Context, response: Response): void {
  // Hono merges the headers of the current response into a new one, so that is cleared first.
  assignResponse(c, undefined);
  assignResponse(c, response);
}

/** Calls Hono's own setter. */
function assignResponse(c: Context, response: Response | undefined): void {
  Reflect.set(Object.getPrototypeOf(c), "res", response, c);
}

/** After middleware such as `cors()`, Hono moves a body to a new response, which hides its kind. */
function setResponse(c: IsolatedContext, response: Response | undefined): void {
  const body = c[STATE].isRunning && response instanceof Response && findStaticBody(response);
  assignResponse(c, response);
  if (body && c.res !== response) markStaticBody(c.res!, body);
}

/** Creates the context for the early response, to which `c` forwards the calls of all but the owner. */
function splitContext(c: IsolatedContext): Context {
  const state = c[STATE];
  const caller = callers.getStore();
  if (caller?.state === state) state.minOwnerDepth = caller.depth + 1;

  const outer = callers.run({ state, depth: Infinity }, copyContext, c);
  for (const name of RESPONSE_MEMBERS) {
    const inner = findAccessor(c, name);
    Object.defineProperty(c, name, {
      configurable: true,
      get: () => isOwner(c) ? inner.get() : Reflect.get(outer, name),
      set(value: unknown): void {
        if (isOwner(c)) inner.set(value);
        else Reflect.set(outer, name, value);
      },
    });
  }
  return outer;
}

/** A context with the headers that have been set in `c` so far, and no response. */
function copyContext(c: Context): Context {
  const copy: Context = Reflect.construct(c.constructor, [c.req.raw]);
  const { headers } = c.newResponse(null);
  headers.forEach((value, name) => copy.header(name, value, { append: true }));
  if (hasResponse(c)) {
    copy.res = new Response(null, { headers });
    copy.finalized = false;
  }
  return copy;
}

/**
 * Whether `c.res` has been read or set, after which Hono adds the headers so far to any response. This
 * is detected by whether the setter replaces the response that it is given.
 */
function hasResponse(c: Context): boolean {
  if (c.finalized) return true;
  const probe = c.newResponse(null);
  c.res = probe;
  const wasMerged = c.res !== probe;
  if (!wasMerged) c.res = undefined;
  c.finalized = false;
  return wasMerged;
}

/** Returns the current getter and setter of a member, which a later override does not affect. */
function findAccessor(c: Context, name: string): { get(): unknown; set(value: unknown): void } {
  const own = Object.getOwnPropertyDescriptor(c, name);
  const holder = Object.create(Object.getPrototypeOf(c), own ? { [name]: own } : {});
  const receiver = own && "value" in own ? holder : c;
  return {
    get: () => Reflect.get(holder, name, receiver),
    set: (value) => Reflect.set(holder, name, value, receiver),
  };
}
