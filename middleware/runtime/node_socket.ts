// Hides a client disconnect from the handler until its response is recorded.
//
// A disconnect empties the request, makes body parsers skip it, and stops `pipe`, `pipeline` and
// `sendFile`. They detect it from the socket's events and a few flags, and node:http has no option to
// delay those. So the socket's `emit` and `destroy` are overridden while it has a protected request, and
// the flags are masked after a disconnect. Fallback: if a runtime bypasses the overrides, the handler
// sees the disconnect, as it would without this module.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { setImmediate } from "node:timers";

const SOCKET_DISCONNECT_EVENTS: unknown[] = ["end", "error", "close"];
const HTTP2_DISCONNECT_EVENTS: unknown[] = ["aborted", "error", "finish", "close"];

const CONNECTED_SOCKET = { readable: true, writable: true, destroyed: false, closed: false };
const CONNECTED_REQUEST = { aborted: false };
const CONNECTED_RESPONSE = { destroyed: false, closed: false, _closed: false };

const INTERCEPTOR = Symbol("socket interceptor");

/** A property, because a `WeakMap` would keep each HTTP/2 stream alive until a full collection. */
type InterceptedSocket = Socket & { [INTERCEPTOR]?: SocketInterceptor };

/** Suppresses a disconnect for one request, from its construction until `stop`. */
export class DisconnectSuppressor {
  /**
   * Called when this process destroys the socket, as Express does for an error after the head. If it
   * returns true, the socket is destroyed only after `stop`.
   */
  onLocalDestroy: (() => boolean) | undefined;
  isDisconnected = false;
  readonly #request: IncomingMessage;
  readonly #response: ServerResponse;
  readonly #interceptor: SocketInterceptor;
  #unmasks: (() => void)[] | undefined;

  constructor(request: IncomingMessage, response: ServerResponse) {
    const isHttp2 = request.httpVersionMajor === 2;
    // Over HTTP/2, a disconnect closes the request's stream rather than a socket.
    const socket: InterceptedSocket = isHttp2 ? Reflect.get(request, "stream") : request.socket;
    this.#request = request;
    this.#response = response;
    if (!socket[INTERCEPTOR]?.isReusable) {
      socket[INTERCEPTOR] = new SocketInterceptor(socket, isHttp2);
    }
    this.#interceptor = socket[INTERCEPTOR];
    this.#interceptor.add(this);
  }

  maskDisconnect(): void {
    if (this.isDisconnected) return;
    this.isDisconnected = true;
    const [request, response] = [this.#request, this.#response];
    this.#unmasks = [mask(request, CONNECTED_REQUEST), mask(response, CONNECTED_RESPONSE)];
    if (request.httpVersionMajor !== 2) return;
    // An HTTP/2 stream's flags protect its native handle, so the references to it are masked instead.
    const socket = Object.create(request.socket);
    mask(socket, CONNECTED_SOCKET);
    this.#unmasks.push(mask(request, { socket }), mask(response, { stream: undefined }));
  }

  stop(): void {
    this.#unmasks?.splice(0).forEach((unmask) => unmask());
    this.#interceptor.remove(this);
  }
}

/** Overrides a socket's methods while it has a protected request. Its later requests reuse it. */
class SocketInterceptor {
  readonly #socket: Socket;
  readonly #isHttp2: boolean;
  readonly #emit: Socket["emit"];
  readonly #destroy: Socket["destroy"];
  readonly #emitOverride = this.#interceptEvent.bind(this);
  readonly #destroyOverride: Socket["destroy"];
  /** There is more than one only with HTTP pipelining. */
  #suppressors: DisconnectSuppressor[] = [];
  readonly #deferredEvents: unknown[][] = [];
  #unmaskSocket: (() => void) | undefined;
  #isDisconnected = false;
  #wasDestroyed = false;
  #isDestroyDeferred = false;

  constructor(socket: Socket, isHttp2: boolean) {
    this.#socket = socket;
    this.#isHttp2 = isHttp2;
    this.#emit = socket.emit;
    this.#destroy = socket.destroy;
    this.#destroyOverride = isHttp2 ? socket.destroy : this.#interceptDestroy.bind(this);
  }

  /** False once the client has disconnected or other code has replaced a method, unless it is in use. */
  get isReusable(): boolean {
    if (this.#suppressors.length > 0) return true;
    const { emit, destroy } = this.#socket;
    return !this.#isDisconnected && emit === this.#emit && destroy === this.#destroy;
  }

  add(suppressor: DisconnectSuppressor): void {
    const socket = this.#socket;
    const { destroyed, writable } = socket;
    if (this.#suppressors.push(suppressor) === 1) {
      this.#wasDestroyed = destroyed;
      socket.emit = this.#emitOverride;
      socket.destroy = this.#destroyOverride;
    }
    if (this.#isDisconnected || destroyed || writable === false) this.#maskDisconnect();
  }

  remove(suppressor: DisconnectSuppressor): void {
    const socket = this.#socket;
    if (!this.#suppressors.includes(suppressor)) return;
    this.#suppressors = this.#suppressors.filter((other) => other !== suppressor);
    if (this.#isDestroyDeferred) {
      this.#isDestroyDeferred = false;
      // The buffered response is written first, in the current turn of the event loop.
      setImmediate(() => socket.destroy());
    }
    if (this.#suppressors.length > 0) return;
    // Other code may have wrapped an override, which then stays in place and forwards every call.
    // The originals are assigned, because `delete` would make all of the socket's properties slow.
    if (socket.emit === this.#emitOverride) socket.emit = this.#emit;
    if (socket.destroy === this.#destroyOverride) socket.destroy = this.#destroy;
    this.#unmaskSocket?.();
    for (const args of this.#deferredEvents) Reflect.apply(this.#emit, socket, args);
  }

  #interceptEvent(...args: unknown[]): boolean {
    const events = this.#isHttp2 ? HTTP2_DISCONNECT_EVENTS : SOCKET_DISCONNECT_EVENTS;
    if (this.#suppressors.length === 0 || !events.includes(args[0])) {
      return Reflect.apply(this.#emit, this.#socket, args);
    }
    this.#maskDisconnect();
    this.#deferredEvents.push(args);
    return true;
  }

  #interceptDestroy(...args: unknown[]): Socket {
    // The runtime destroys a socket with the error that broke it, or once after both sides have ended.
    const isByRuntime = Boolean(args[0]) || (this.#socket.writableFinished && !this.#wasDestroyed);
    if (!isByRuntime && this.#suppressors.map((each) => each.onLocalDestroy?.()).includes(true)) {
      this.#isDestroyDeferred = true;
      return this.#socket;
    }
    this.#wasDestroyed = true;
    return Reflect.apply(this.#destroy, this.#socket, args);
  }

  #maskDisconnect(): void {
    if (!this.#isDisconnected && !this.#isHttp2) {
      this.#unmaskSocket = mask(this.#socket, CONNECTED_SOCKET);
    }
    this.#isDisconnected = true;
    for (const suppressor of this.#suppressors) suppressor.maskDisconnect();
  }
}

/** Overrides properties of `target` until the returned function is called, which applies any writes. */
function mask(target: object, values: Record<string, unknown>): () => void {
  const originals = new Map<string, PropertyDescriptor | undefined>();
  const writes = new Map<string, unknown>();
  for (const [name, value] of Object.entries(values)) {
    originals.set(name, Object.getOwnPropertyDescriptor(target, name));
    const set = (newValue: unknown): unknown => writes.set(name, newValue);
    Object.defineProperty(target, name, { configurable: true, get: () => value, set });
  }

  return () => {
    for (const [name, descriptor] of originals) {
      if (descriptor) Object.defineProperty(target, name, descriptor);
      else Reflect.deleteProperty(target, name);
    }
    for (const [name, value] of writes) Reflect.set(target, name, value);
  };
}
