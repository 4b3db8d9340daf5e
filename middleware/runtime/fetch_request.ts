// Gives the handler a `Request` whose body is still readable, and whose `signal` is the operation's, so
// that a client disconnect does not abort work whose result a retry will receive. The handler gets:
//
// - On Bun, or for a subclass such as `NextRequest`: the original, and the pipeline reads a clone. Only
//   the original has Bun's `params`, `cookies` and `requestIP`, or the private fields of a subclass.
// - On Deno: a proxy, since a clone prints a warning and a copy is slow. It relies on Deno storing a
//   request's state under symbols. Fallback: if there are no such symbols, a copy.
// - On Node: a copy, since `new Request(request)` follows the signal that `request` was created with.

import { type Bytes, toWholeBuffer } from "../../internal/bytes.ts";
import type { Operation } from "../../protocol/operation.ts";
import { attachOperation } from "../operation_of.ts";
import { BUN, IS_DENO } from "../../internal/platform.ts";

/** The operation whose signal a request has. Unlike the result of `operationOf`, clones inherit it. */
const SIGNAL_SOURCE = Symbol("signal source");
/** Aborts the signal that a copy was created with. */
const CONTROLLER = Symbol("controller");
type BoundRequest = Request & { [SIGNAL_SOURCE]?: Operation; [CONTROLLER]?: AbortController };

const BODY_READERS = ["arrayBuffer", "blob", "bytes", "formData", "json", "text"];
const BODY_MEMBERS = new Set(["body", "bodyUsed", "clone", ...BODY_READERS]);
const NATIVE_REQUEST = new Request("http://localhost/");
const CAN_PROXY = IS_DENO && Object.getOwnPropertySymbols(NATIVE_REQUEST).length > 0;
const decoder = new TextDecoder();

function needsOriginal({ constructor }: Request): boolean {
  // @hono/node-server replaces the global class, possibly after this module has loaded.
  const isSubclass = constructor !== Request && constructor !== NATIVE_REQUEST.constructor;
  return BUN !== undefined || isSubclass;
}

/** Whether the pipeline must read the body from a clone. */
export function mustReadClone(request: Request): boolean {
  if (needsOriginal(request)) return true;
  // A method that earlier middleware has replaced may still read the original's body.
  return Object.getOwnPropertyNames(request).some((name) => BODY_MEMBERS.has(name));
}

/** Returns the request for the handler, after the pipeline has read `body`. */
export function restoreRequestBody(original: Request, body: Bytes): Request {
  if (needsOriginal(original)) return original;
  if (CAN_PROXY) return new Proxy(original, new RequestProxy(body));

  const controller = new AbortController();
  const copy: BoundRequest = copyRequest(original, body, controller.signal);
  // This copies the members that middleware has added. The copy has its own internal symbols.
  for (const member of Reflect.ownKeys(original)) {
    if (Object.hasOwn(copy, member)) continue;
    Object.defineProperty(copy, member, Object.getOwnPropertyDescriptor(original, member)!);
  }
  copy[CONTROLLER] = controller;
  return copy;
}

/** Attaches `operation` and its signal to `restored`, the result of `restoreRequestBody(original)`. */
export function bindOperation(original: Request, restored: Request, operation: Operation): void {
  // A proxy exposes the members of its target, and a write through it is slow.
  const isProxy = CAN_PROXY && !needsOriginal(original);
  const request: BoundRequest = isProxy ? original : restored;
  attachOperation(request, operation);
  if (isProxy) request[SIGNAL_SOURCE] = operation;
  else overrideSignal(request, operation);

  const controller = request[CONTROLLER];
  if (!controller) return;
  const { signal } = operation;
  if (signal.aborted) controller.abort(signal.reason);
  else signal.addEventListener("abort", () => controller.abort(signal.reason));
}

function overrideSignal(request: BoundRequest, operation: Operation): Request {
  request[SIGNAL_SOURCE] = operation;
  Object.defineProperty(request, "signal", SIGNAL_PROPERTY);
  return Object.defineProperty(request, "clone", CLONE_PROPERTY);
}

/** A getter, because an operation creates its signal on first use, and most handlers never read it. */
const SIGNAL_PROPERTY: PropertyDescriptor = {
  configurable: true,
  get(this: BoundRequest): AbortSignal {
    return this[SIGNAL_SOURCE]!.signal;
  },
};

const CLONE_PROPERTY: PropertyDescriptor = {
  configurable: true,
  writable: true,
  value(this: BoundRequest): Request {
    return overrideSignal(Object.getPrototypeOf(this).clone.call(this), this[SIGNAL_SOURCE]!);
  },
};

function decodeText(bytes: Bytes): string {
  return decoder.decode(bytes);
}

function decodeJson(bytes: Bytes): unknown {
  return JSON.parse(decodeText(bytes));
}

function copyRequest(original: Request, body: Bytes, signal: AbortSignal | undefined): Request {
  const { url, method, headers, redirect } = original;
  const isBodiless = method === "GET" || method === "HEAD";
  return new Request(url, { method, headers, redirect, body: isBodiless ? null : body, signal });
}

/** Serves text, JSON and bytes from memory. Any other use of the body creates a real copy. */
class RequestProxy implements ProxyHandler<BoundRequest> {
  readonly #body: Bytes;
  /** Whether the body was read without a copy. */
  #wasRead = false;
  #copy: Request | undefined;
  /** The operation whose signal `#copy` has. */
  #copyOperation: Operation | undefined;

  constructor(body: Bytes) {
    this.#body = body;
  }

  get(original: BoundRequest, member: string | symbol, proxy: Request): unknown {
    if (typeof member === "symbol") {
      return Reflect.get(member in NATIVE_REQUEST ? this.#getCopy(original) : original, member);
    }
    // A member that middleware has assigned or defined takes precedence.
    if (Object.hasOwn(original, member)) return Reflect.get(original, member, proxy);
    if (member === "signal") return (original[SIGNAL_SOURCE] ?? original).signal;
    if (!BODY_MEMBERS.has(member)) return Reflect.get(original, member);

    if (member === "text") return () => this.#read(original).then(decodeText);
    if (member === "json") return () => this.#read(original).then(decodeJson);
    // The pipeline no longer uses the bytes once the handler runs, so the handler may own them.
    if (original[SIGNAL_SOURCE]) {
      if (member === "bytes") return () => this.#read(original).then(toWholeBuffer);
      if (member === "arrayBuffer") {
        return async () => toWholeBuffer(await this.#read(original)).buffer;
      }
    }
    if (member === "bodyUsed" && !this.#copy) return this.#wasRead;
    const copy = this.#getCopy(original);
    const value = Reflect.get(copy, member);
    return typeof value === "function" ? value.bind(copy) : value;
  }

  #read(original: BoundRequest): Promise<Bytes> {
    if (this.#copy || this.#wasRead) return this.#getCopy(original).bytes() as Promise<Bytes>;
    this.#wasRead = true;
    return Promise.resolve(this.#body);
  }

  #getCopy(original: BoundRequest): Request {
    const operation = original[SIGNAL_SOURCE];
    // A copy that was created for `key` or `fingerprint` lacks the operation's signal.
    if (this.#copy && this.#copyOperation === operation) return this.#copy;

    // The handler may have transferred the buffer that it has read.
    const body = this.#wasRead ? new Uint8Array() : this.#body;
    this.#copy = copyRequest(original, body, operation?.signal);
    this.#copyOperation = operation;
    if (this.#wasRead) this.#copy.bytes();
    return this.#copy;
  }
}
