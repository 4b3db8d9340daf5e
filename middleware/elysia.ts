/**
 * The plugin for Elysia 1.4. It is typed by shape, and does not import Elysia.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { idempotency } from "@oncekey/idempotency/elysia";
 * import { Elysia } from "elysia";
 *
 * const users = new Map([["Bearer secret-token", "user-7"]]);
 *
 * new Elysia()
 *   .derive(({ headers }) => ({ user: users.get(headers.authorization ?? "") }))
 *   .use(idempotency({ store: new MemoryStore(), scope: ({ user }: { user?: string }) => user }))
 *   .post("/orders", ({ status }) => status(201, { id: crypto.randomUUID() }));
 * ```
 *
 * @module
 */

import { type Header, listHeaders } from "../http/headers.ts";
import {
  type CallerOptions,
  type HttpOptions,
  resolveHttpOptions,
  type Settings,
} from "../http/options.ts";
import { runPipeline } from "../http/pipeline.ts";
import type { ResponseRecorder } from "../http/response_recorder.ts";
import { captureResponse } from "./fetch/capture.ts";
import { FetchExchange } from "./fetch/exchange.ts";
import { operationOf } from "./operation_of.ts";
import { startCachingBody, stopCachingBody } from "./runtime/elysia_body.ts";
import {
  type App,
  extendLaterRoutes,
  type Fetch,
  getResponseMapper,
  type MapResponse,
  overrideSource,
  type RouteExtension,
} from "./runtime/elysia_routes.ts";
import { observeHandler, setStreamErrorListener } from "./runtime/elysia_stream.ts";

/** The members of Elysia's context that every `scope` can use. Annotate its parameter for more. */
export interface ElysiaContext {
  /** The request. Its body must not be read. */
  request: Request;
  /** The request's headers, by lowercase name. */
  headers: Record<string, string | undefined>;
  /** The request's cookies. */
  cookie: Record<string, { value: unknown }>;
  /** The request's path. */
  path: string;
  /** The route's pattern, such as `/orders/:id`. */
  route: string;
  /** The values of that pattern's parameters. */
  params: Record<string, string>;
  /** Bun's server, once the app listens. */
  server: { requestIP(request: Request): { address: string } | null } | null;
}

/** Options of {@linkcode idempotency}. `scope` and `labels` get Elysia's context. */
export interface ElysiaOptions<C = ElysiaContext>
  extends HttpOptions, CallerOptions<[context: C]> {}

/** The members of a context that are used. */
interface Context {
  request: Request;
  set: { headers: Record<string, string | string[]>; cookie?: object };
  error?: unknown;
}

/**
 * Protects the routes that come after it, in the app or the group that uses it. It runs directly
 * before the handler, after every `resolve`, `beforeHandle` and macro of the route, so those also run
 * before a replay. The response that Elysia then sends is the outcome, including one from `onError`.
 * A handler gets its operation from `operationOf(request)`.
 */
export function idempotency<C = ElysiaContext>(
  options: ElysiaOptions<C>,
): <Elysia extends object>(app: Elysia) => Elysia {
  const settings = resolveHttpOptions(options);
  const EXCHANGE = Symbol("exchange");
  type TrackedRequest = Request & { [EXCHANGE]?: ElysiaExchange };
  let createStatus: (code: number) => object;
  let mapResponse: MapResponse;

  function wrapFetch(fetch: Fetch): Fetch {
    return (request: TrackedRequest, ...rest) => {
      if (!settings.isProtected(request.method) || request[EXCHANGE]) {
        return fetch(request, ...rest);
      }
      return dispatchRequest(request, () => fetch(request, ...rest));
    };
  }

  async function dispatchRequest(request: TrackedRequest, fetch: AppCall): Promise<Response> {
    const exchange = request[EXCHANGE] = new ElysiaExchange(settings, request);
    try {
      await exchange.startApp(fetch);
      return await exchange.response;
    } finally {
      request[EXCHANGE] = undefined;
    }
  }

  async function protectRoute(context: Context): Promise<object | undefined> {
    const request: TrackedRequest = context.request;
    if (!settings.isProtected(request.method)) return undefined;
    if (!request[EXCHANGE]) {
      throw new TypeError(
        "idempotency() has not seen this request: a hook has replaced context.request, or the " +
          "route was added after app.fetch was read",
      );
    }
    const response = await request[EXCHANGE].startPipeline(context, mapResponse);
    if (!response) return undefined;
    // A placeholder for `response`. A `status()` from `resolve` skips the handler and the later hooks.
    return Object.assign(createStatus(response.status), { response: new Response() });
  }

  const extension: RouteExtension = {
    // Elysia adds only the members that a hook's source uses to the context, and parses the body for any
    // hook that forwards the context. So these two hooks have the source of the user's functions.
    marker: overrideSource(() => {}, options.labels ?? "() => {}"),
    lastHook: overrideSource(protectRoute, options.scope),
    isProtected: settings.isProtected,
    // Elysia keeps only one of the wrappers that have the same source.
    wrapFetch: overrideSource(wrapFetch, crypto.randomUUID()),
    wrapHandler: observeHandler,
  };

  return (elysia) => {
    const app = elysia as App;
    mapResponse = getResponseMapper(app);
    // `mapDerive` and `mapResolve` remove `status` from the context.
    app.onRequest(({ status }) => {
      createStatus = status;
    });
    extendLaterRoutes(app, extension);
    return elysia;
  };
}

type AppCall = () => Response | Promise<Response>;

/** The pipeline starts in a route's last hook. The rest of Elysia's lifecycle is its handler. */
class ElysiaExchange extends FetchExchange {
  /** The response that Elysia would send. */
  #appResponse!: Promise<Response>;
  /** The response that is sent instead, if the request has reached the pipeline. */
  #pipelineResponse: Promise<Response> | undefined;
  /** These resolve the promises of `startApp` and `startPipeline`. */
  #resumeDispatch!: (value?: unknown) => void;
  #resumeRoute!: (response?: Response) => void;
  #hasHandlerStarted = false;
  #context!: Context;
  #mapResponse!: MapResponse;
  #cachedBody: Promise<ArrayBuffer> | undefined;
  #streamFailure: { error: unknown } | undefined;

  constructor(settings: Settings<Request>, request: Request) {
    super(settings, request, [], () => this.#startHandler());
  }

  /** The response to send, once `startApp` has resolved. */
  get response(): Promise<Response> {
    return this.#pipelineResponse ?? this.#appResponse;
  }

  /** Passes the request to the app. Resolves when the app responds or the route's handler may run. */
  startApp(fetch: AppCall): Promise<unknown> {
    startCachingBody(this.request);
    return new Promise((resolve, reject) => {
      this.#resumeDispatch = resolve;
      this.#appResponse = Promise.resolve(fetch());
      this.#appResponse.then(resolve, reject);
    });
  }

  /** Resolves with a replay or a rejection, or with `undefined` once the handler may run. */
  startPipeline(context: Context, mapResponse: MapResponse): Promise<Response | undefined> {
    if (this.#pipelineResponse) {
      throw new TypeError("This Request is already running. Pass a new one");
    }
    this.#cachedBody = stopCachingBody(this.request);
    this.isNested = operationOf(context.request) !== undefined;
    this.scopeArguments.push(context);
    this.#context = context;
    this.#mapResponse = mapResponse;
    return new Promise((resolve, reject) => {
      this.#resumeRoute = resolve;
      this.#pipelineResponse = runPipeline(this);
      this.#pipelineResponse.then(resolve, (error) => {
        // An error from before the handler, such as one from `scope`, is passed to `onError`.
        if (!this.#hasHandlerStarted) this.#pipelineResponse = undefined;
        reject(error);
      });
    });
  }

  override readOuterHeaders(): Header[] {
    return listSetHeaders(this.#context);
  }

  protected override getHandlerError(): Error | undefined {
    const { error } = this.#context;
    return error instanceof Error ? error : undefined;
  }

  protected override getCachedBody(): Promise<ArrayBuffer> | undefined {
    return this.#cachedBody;
  }

  protected override recordResponse(
    response: Response,
    recorder: ResponseRecorder,
  ): Promise<Response> {
    const capture = (mapped: Response): Promise<Response> =>
      captureResponse(mapped, recorder, () => {
        if (this.#streamFailure) throw this.#streamFailure.error;
      });
    return recorder.target.isAtomic ? this.#addSetHead(response).then(capture) : capture(response);
  }

  /** Adds the status and the headers of `set` to the result of `atomically`. */
  async #addSetHead(response: Response): Promise<Response> {
    // A schema may still change any other value, so its record would differ from the response.
    if (!(response instanceof Response)) {
      throw new TypeError("In Elysia, the work of atomically() must return a Response");
    }
    const headers = listSetHeaders(this.#context).filter(([name]) => name !== "set-cookie");
    const set = { ...this.#context.set, headers: Object.fromEntries(headers), cookie: undefined };
    return await this.#mapResponse(response, set, this.request);
  }

  #startHandler(): Promise<Response> {
    this.#context.request = this.request;
    setStreamErrorListener(this.request, (error) => {
      this.#streamFailure = { error };
    });
    this.#hasHandlerStarted = true;
    this.#resumeRoute();
    this.#resumeDispatch();
    // The call in `startApp` that sets it may not have returned yet.
    return this.#appResponse ?? Promise.resolve().then(() => this.#appResponse);
  }
}

/** The headers that hooks and the handler have put in `set` so far. */
function listSetHeaders({ set }: Context): Header[] {
  const entries = Object.entries(set.headers);
  if (entries.length === 0) return [];
  const headers = new Headers();
  for (const [name, values] of entries) {
    for (const value of [values].flat()) headers.append(name, value);
  }
  return listHeaders(headers);
}
