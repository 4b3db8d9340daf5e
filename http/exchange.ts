// One request and its response. This base class converts the protocol's results to HTTP. A subclass
// for each kind of server reads the request, runs the handler and creates the response.

import type { Head, ResponseResult, Result } from "../formats/result.ts";
import type { Bytes } from "../internal/bytes.ts";
import type { RefusalCode } from "../protocol/errors.ts";
import type { Operation } from "../protocol/operation.ts";
import { decideRetryable } from "../protocol/options.ts";
import type { Recorder, ResultAdapter, StatusClass } from "../protocol/types.ts";
import type { BodyMemoryBudget, BodyRejection } from "./body_memory_budget.ts";
import { negotiateCoding } from "./content_coding.ts";
import { addOuterHeaders, type Header, NO_HEADERS, readHead, toReplayedHead } from "./headers.ts";
import type { Settings } from "./options.ts";
import { createProblem, getRejectionHeaders } from "./problem.ts";
import { type Body, ResponseRecorder } from "./response_recorder.ts";

export type BodyResult = Bytes | BodyRejection;

/** By default, these statuses mean that the handler had no effect, so the key is released. */
const RETRYABLE_STATUSES = [401, 403, 425, 429];

/** The handler ran and may have succeeded, but its response is unknown. `retryable` is not called. */
export class UnobservedOutcomeError extends Error {
  constructor(cause: unknown) {
    super("A timeout responded in place of the handler", { cause });
  }
}

/** `Req` is the request type that the options receive. `Res` is the response type that is sent. */
export abstract class Exchange<Req, Res> implements ResultAdapter<Res> {
  readonly settings: Settings<Req>;
  /** The arguments of the `scope` and `labels` options. */
  readonly scopeArguments: unknown[];
  /** The response headers that earlier middleware and `scope` have set. See headers.ts. */
  outerHeaders: readonly Header[] = NO_HEADERS;
  /** The argument of the `key` and `fingerprint` options. */
  abstract readonly request: Req;
  abstract readonly method: string;
  /** An absolute URL, or a path and a query. */
  abstract readonly url: string;
  /** Whether the request already has an operation, from another instance of the middleware. */
  abstract readonly isNested: boolean;

  constructor(settings: Settings<Req>, scopeArguments: unknown[]) {
    this.settings = settings;
    this.scopeArguments = scopeArguments;
  }

  /** Returns a request header, with repeated values joined by commas. */
  abstract getHeader(name: string): string | null;
  abstract readOuterHeaders(): readonly Header[];
  /** Reads the request body, and leaves it readable for the handler. */
  abstract readBody(budget: BodyMemoryBudget): BodyResult | Promise<BodyResult>;
  /** `operation` is undefined for an unprotected request. */
  abstract runHandler(operation: Operation<Res> | undefined): Res | Promise<Res>;
  abstract readStatus(response: Res): number;
  abstract isFetchResponse(value: unknown): value is Response;
  /** Records the handler's response, and resolves with the one to send. A stream is recorded later. */
  protected abstract recordResponse(response: Res, recorder: ResponseRecorder): Promise<Res>;
  /** Creates a replay or a rejection. */
  protected abstract createResponse(head: Head, body: Body): Res;
  /** Converts a `Response` from one of the options, and replaces its head. */
  protected abstract fromFetchResponse(response: Response, head: Head): Res | Promise<Res>;
  protected abstract toFetchResponse(response: Res): Response;

  /**
   * Whether the pipeline starts only after the event loop has polled its sockets. The requests of one
   * iteration then pass through each phase together, while its code is in the CPU's caches.
   */
  get shouldDefer(): boolean {
    return false;
  }

  /** The error that the handler threw, if the framework has caught it. */
  protected getHandlerError(): Error | undefined {
    return undefined;
  }

  /** If false, `getHandlerError` can miss an error, so `status` may be an upstream server's. */
  protected canObserveErrors(_status: number): boolean {
    return true;
  }

  capture(response: Res, recorder: Recorder): Promise<Res> {
    const maxBytes = this.settings.context.maxResponseBytes;
    const responseRecorder = new ResponseRecorder(recorder, maxBytes, this.outerHeaders);
    return this.recordResponse(response, responseRecorder);
  }

  replay(result: Result): Res | Promise<Res> {
    if (result.kind !== "response") throw new SyntaxError("Not a response");
    const negotiated = negotiateCoding(result, this);
    if (negotiated instanceof Promise) return negotiated.then((each) => this.#createReplay(each));
    return this.#createReplay(negotiated);
  }

  async reject(code: RefusalCode): Promise<Res> {
    const { formatProblem, key } = this.settings;
    const problem = createProblem(code, { hasCustomKey: key !== undefined });
    if (formatProblem) {
      const response = await formatProblem(problem);
      if (this.isFetchResponse(response)) return await this.rejectWith(response, code);
      throw new TypeError('"formatProblem" must return a Response');
    }
    const headers: Header[] = [["content-type", "application/problem+json"]];
    const head = this.#addDefaultHeaders({ status: problem.status, statusText: "", headers }, code);
    return this.createResponse(head, JSON.stringify(problem));
  }

  /** Rejects the request with a `Response` from `scope`, `key` or `formatProblem`. */
  rejectWith(response: Response, code?: RefusalCode): Res | Promise<Res> {
    return this.fromFetchResponse(response, this.#addDefaultHeaders(readHead(response), code));
  }

  getStatusClass(response: Res): StatusClass {
    const status = this.readStatus(response);
    // After a step, an upstream server's 429 is a failure that a retry resumes, as a 5xx is.
    if (status >= 500 || this.#mayBeUpstreamRejection(response)) return "server_error";
    return status >= 400 ? "client_error" : "success";
  }

  getRejectionStatus(code: RefusalCode): number {
    return createProblem(code).status;
  }

  findError(response: Res): Error | undefined {
    // A lower status means that an error handler has recovered from the error.
    return this.readStatus(response) >= 400 ? this.getHandlerError() : undefined;
  }

  hasHandlerThrown(): boolean {
    return this.getHandlerError() !== undefined;
  }

  isRetryable(outcome: Res | Error, wasThrown: boolean, hasSteps: boolean): boolean {
    const { retryable } = this.settings;
    if (outcome instanceof UnobservedOutcomeError) return false;
    if (wasThrown) return decideRetryable(retryable?.(outcome as Error), false);

    const response = outcome as Res;
    const byDefault = RETRYABLE_STATUSES.includes(this.readStatus(response)) &&
      !this.#mayBeUpstreamRejection(response);
    if (!retryable) return byDefault;
    const error = this.findError(response);
    // After a step, a thrown decline is the outcome, even if `retryable` accepts every error.
    const isError = error && !(hasSteps && isThrownResponse(error));
    const argument = isError ? error : this.toFetchResponse(response);
    return decideRetryable(retryable(argument), byDefault);
  }

  #createReplay({ head, body }: ResponseResult): Res {
    return this.createResponse(toReplayedHead(head, this.outerHeaders), body);
  }

  /** Whether `response` has a retryable status that the framework may have copied from an SDK's error. */
  #mayBeUpstreamRejection(response: Res): boolean {
    const status = this.readStatus(response);
    if (!RETRYABLE_STATUSES.includes(status)) return false;
    const error = this.findError(response);
    return error ? isUpstreamStatus(error, status) : !this.canObserveErrors(status);
  }

  /** The rejection's own headers override the outer ones, which override the defaults for `code`. */
  #addDefaultHeaders(head: Head, code: RefusalCode | undefined): Head {
    const codeHeaders = code ? getRejectionHeaders(code, head.status) : [];
    const defaults = addOuterHeaders(this.outerHeaders, codeHeaders);
    return { ...head, headers: addOuterHeaders(head.headers, defaults) };
  }
}

/**
 * Frameworks respond to a thrown error with its `status`. An SDK's error has the status of an upstream
 * server, which does not show whether the handler had an effect.
 */
function isUpstreamStatus(error: Error, status: number): boolean {
  if (isThrownResponse(error)) return false;
  // A thrown value that is not an `Error` is wrapped as the `cause` of one.
  const candidates = [error, Object(error.cause)];
  return candidates.some((thrown) => thrown.status === status || thrown.statusCode === status);
}

/** An error that is meant as a response has `getResponse` (Hono and NestJS) or `expose` (http-errors). */
function isThrownResponse(error: Error): boolean {
  return "getResponse" in error || "expose" in error;
}
