// Express has no public API for a middleware to observe a later error: the application's error handler
// may consume it first. So this wraps the private method with which the router calls each layer (a
// middleware or a handler). Fallback: `canObserveErrors` returns false, and no status releases a key.

import type { ServerResponse } from "node:http";

type Next = (signal?: unknown) => void;
type Handler = (req: unknown, res: unknown, next: Next) => unknown;

/** Calls one layer with `next`. The router receives `mapResult` of the layer's result. */
export type LayerCall = (next: Next, mapResult: (result: unknown) => unknown) => void;

export interface LayerObserver {
  /** Must invoke `call`. `next` is the router's own. `isInRoute` is false for a layer of `use`. */
  callLayer(call: LayerCall, next: Next, isInRoute: boolean): void;
}

interface Layer {
  handle: Handler;
  [IS_INSTRUMENTED]?: true;
}

interface RoutedRequest {
  app?: { _router?: { stack?: Layer[] }; router?: { stack?: Layer[] } };
  route?: { stack?: Layer[] };
  [OBSERVER]?: LayerObserver;
}

const OBSERVER = Symbol("layer observer");
const IS_INSTRUMENTED = Symbol("is instrumented");
/** The method's names in Express 5 and Express 4. */
const METHOD_NAMES = ["handleRequest", "handle_request"];

/** Passes every later layer of `req` to `observer`. Other requests are not affected. */
export function observeLayers(req: object, observer: LayerObserver): void {
  const layer = findLayers(req)[0];
  if (layer && !layer[IS_INSTRUMENTED]) instrumentLayers(Object.getPrototypeOf(layer));
  (req as RoutedRequest)[OBSERVER] = observer;
}

/** Whether the observer receives the errors of the current route of `req`. */
export function canObserveErrors(req: object): boolean {
  const layers = findLayers(req);
  return layers[0]?.[IS_INSTRUMENTED] === true && !layers.some(isNestHandler);
}

function findLayers({ app, route }: RoutedRequest): Layer[] {
  // Express 4 has `_router`, and its `router` getter throws.
  return (route ?? app?._router ?? app?.router)?.stack ?? [];
}

/** NestJS catches a handler's errors itself. It marks the handler through reflect-metadata. */
function isNestHandler({ handle }: Layer): boolean {
  return Reflect.get(Reflect, "hasMetadata")?.("method", handle) === true;
}

function instrumentLayers(prototype: Layer & Record<string, Handler>): void {
  const name = METHOD_NAMES.find((name) => typeof prototype[name] === "function");
  if (!name) return;
  const original = prototype[name]!;

  prototype[IS_INSTRUMENTED] = true;
  prototype[name] = function (this: Layer, req, res, next): unknown {
    const observer = (req as RoutedRequest)[OBSERVER];
    // The router skips an error handler, which it recognizes by its four parameters.
    if (!observer || this.handle.length > 3) return original.call(this, req, res, next);

    const call: LayerCall = (observedNext, mapResult) => {
      const layer: Layer = Object.create(this);
      const value: Handler = (...args) => mapResult(Reflect.apply(this.handle, undefined, args));
      // An assignment would call the setter that express-async-errors defines.
      Object.defineProperty(layer, "handle", { value });
      original.call(layer, req, res, observedNext);
    };
    observer.callLayer(call, next, (req as RoutedRequest).route?.stack?.includes(this) === true);
  };
}

/** Express 4, which alone has `req.param`, sets `body` to `{}` without `_body` if no parser ran. */
export function isPlaceholderBody(req: { body?: unknown }): boolean {
  const { body } = req;
  if (!("param" in req) || "_body" in req) return false;
  return body?.constructor === Object && Object.keys(body).length === 0;
}

/** Called before a header is set, and before the status changes to `status`. */
type HeadListener = (status?: number) => void;

const STATUS = Symbol("status");
const HEAD_LISTENER = Symbol("head listener");
type ObservedResponse = ServerResponse & { [STATUS]: number; [HEAD_LISTENER]: HeadListener };

const STATUS_PROPERTY = {
  configurable: true,
  enumerable: true,
  get(this: ObservedResponse): number {
    return this[STATUS];
  },
  set(this: ObservedResponse, status: number): void {
    if (status !== this[STATUS]) this[HEAD_LISTENER](status);
    this[STATUS] = status;
  },
};

/** Overrides `setHeader` and `statusCode`, since a timeout overwrites the head that the handler set. */
export function observeHead(res: ServerResponse, listener: HeadListener): void {
  const { setHeader } = res;
  function observedSetHeader(...args: unknown[]): ServerResponse {
    listener();
    return Reflect.apply(setHeader, res, args);
  }
  const observed = res as ObservedResponse;
  observed[HEAD_LISTENER] = listener;
  observed[STATUS] = res.statusCode;
  observed.setHeader = observedSetHeader as ObservedResponse["setHeader"];
  Object.defineProperty(res, "statusCode", STATUS_PROPERTY);
}
