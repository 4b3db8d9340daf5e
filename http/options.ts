import type { GivenLabels } from "../formats/labels.ts";
import { checkInteger, checkType } from "../internal/validation.ts";
import {
  checkLabelsOption,
  type Context,
  createContext,
  MAX_BODY_BYTES,
  type SharedOptions,
} from "../protocol/options.ts";
import type { Problem } from "./problem.ts";

/**
 * The options of every HTTP entry point, apart from `scope` and `labels`. `Req` and `Res` are the
 * request and response types of the callbacks.
 */
export interface HttpOptions<Req = Request, Res = Response> extends SharedOptions {
  /**
   * `false` passes a request without a key directly to the handler.
   *
   * @default {true}
   */
  required?: boolean;
  /**
   * The methods that are protected. Others are passed directly to the handler.
   *
   * @default {["POST", "PATCH"]}
   */
  methods?: readonly string[];
  /**
   * Another source of the key, such as a webhook's event id. A `Response` rejects the request, for
   * example on an invalid signature. Use the `body` argument; do not read the request's body.
   *
   * @default {the Idempotency-Key header, or X-Idempotency-Key}
   */
  key?: (request: Req, body: Uint8Array<ArrayBuffer>) => Verdict<Res> | Promise<Verdict<Res>>;
  /**
   * Returns the text or bytes that must be equal in a retry. Use the `body` argument, as in `key`.
   *
   * @default {the query, the media type and the body}
   */
  fingerprint?: (
    request: Req,
    body: Uint8Array<ArrayBuffer>,
  ) => string | Uint8Array | Promise<string | Uint8Array>;
  /**
   * The largest request body. A larger one gets 413.
   *
   * @default {16 MiB}
   */
  maxRequestBytes?: number;
  /**
   * Returns true if the handler had no effect, which releases the key, or `undefined` for the default.
   * It receives the handler's response, whose body it must not read, or the error that the handler
   * threw, even if a framework has converted that to a response.
   *
   * @default {responses with status 401, 403, 425 or 429}
   */
  retryable?: (outcome: Res | Error) => boolean | undefined;
  /**
   * Formats a rejection in the API's own error format.
   *
   * @default {application/problem+json}
   */
  formatProblem?: (problem: Problem) => Res | Promise<Res>;
}

/** The options that identify the caller. `Args` depend on the entry point. */
export interface CallerOptions<Args extends unknown[], Res = Response> {
  /**
   * The authenticated caller's stable id, unique across tenants. It is called first, for every
   * request of a protected method, and a `Response` from it rejects the request.
   *
   * It authorizes replays, which skip the handler; it does not replace the application's own
   * authentication. It must not read the body.
   */
  scope: (...args: Args) => Verdict<Res> | Promise<Verdict<Res>>;
  /**
   * Short strings by which operators search for the record, such as `{ tenant, route }`. They are
   * stored as plaintext.
   *
   * @default {none}
   */
  labels?: (...args: Args) => GivenLabels | Promise<GivenLabels>;
}

/** The result of `scope` or `key`: a string, nothing, or a `Response` that rejects the request. */
export type Verdict<Res = Response> = string | null | undefined | Res;

/** The validated options, with their defaults. */
export interface Settings<Req> extends HttpCallbacks<Req>, CallerOptions<unknown[]> {
  readonly context: Context;
  readonly required: boolean;
  readonly maxRequestBytes: number;
  isProtected(method: string): boolean;
}

type HttpCallbacks<R> = Pick<HttpOptions<R>, "key" | "fingerprint" | "retryable" | "formatProblem">;

/** Throws if an option is invalid. */
export function resolveHttpOptions<Req>(
  options: HttpOptions<Req> & CallerOptions<never>,
): Settings<Req> {
  const {
    required = true,
    methods = ["POST", "PATCH"],
    maxRequestBytes = 16 * 1024 * 1024,
    scope,
    labels,
    key,
    fingerprint,
    retryable,
    formatProblem,
    ...shared
  } = { ...options } as HttpOptions<Req> & CallerOptions<unknown[]>;
  const context = createContext(shared);
  checkLabelsOption(labels, context.store);
  const callbacks = { key, fingerprint, retryable, formatProblem };
  for (const [name, callback] of Object.entries(callbacks)) {
    if (callback !== undefined) checkType(name, callback, "function");
  }
  if (!Array.isArray(methods) || methods.length === 0 || !methods.every(isMethod)) {
    throw new TypeError('"methods" must be a list of HTTP methods, such as ["POST"]');
  }
  const protectedMethods = new Set(methods.map((method) => method.toUpperCase()));
  return {
    context,
    scope: checkType("scope", scope, "function"),
    labels,
    required: checkType("required", required, "boolean"),
    maxRequestBytes: checkInteger("maxRequestBytes", maxRequestBytes, 0, MAX_BODY_BYTES),
    isProtected: (method) =>
      protectedMethods.has(method) || protectedMethods.has(method.toUpperCase()),
    ...callbacks,
  };
}

function isMethod(method: unknown): boolean {
  return typeof method === "string" && /^[\w-]+$/.test(method);
}
