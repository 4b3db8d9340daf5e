// Elysia catches the error of a generator or stream that a handler has returned, and closes the
// response as if it were complete. These functions observe that error first, by overriding the methods
// with which Elysia reads the result. Fallback: a truncated body is recorded, unless a step failed.

type ErrorListener = (error: unknown) => void;
type Handler = (context: { request: Request }) => unknown;

const ERROR_LISTENER = Symbol("stream error listener");
type ObservedRequest = Request & { [ERROR_LISTENER]?: ErrorListener };

const observedHandlers = new WeakSet<object>();

/** Sets the function that is called if the stream of the response to `request` fails. */
export function setStreamErrorListener(request: ObservedRequest, listener: ErrorListener): void {
  request[ERROR_LISTENER] = listener;
}

/** Returns a handler that reports stream errors. A constant in place of a handler is returned as is. */
export function observeHandler(handler: unknown): unknown {
  if (typeof handler !== "function" || observedHandlers.has(handler)) return handler;
  // Elysia compiles a route from its handler's constructor and source, which a proxy can preserve.
  const observed = new Proxy(handler as Handler, {
    get: (target, name) => name === "toString" ? () => String(target) : Reflect.get(target, name),
    apply(target, _this, [context]): unknown {
      const listener = (context.request as ObservedRequest)[ERROR_LISTENER];
      const result = target(context);
      return listener ? observeResult(result, listener) : result;
    },
  });
  observedHandlers.add(observed);
  return observed;
}

/** Observes each kind of `result` that Elysia reads itself, and returns the value to give it. */
function observeResult(result: unknown, onError: ErrorListener): unknown {
  if (result instanceof Promise) return result.then((value) => observeResult(value, onError));
  if (result instanceof ReadableStream) {
    const iterate = result[Symbol.asyncIterator].bind(result);
    overrideMethod(result, Symbol.asyncIterator, () => observeResult(iterate(), onError));
  } else if (result instanceof Response) {
    const isChunked = result.headers.get("transfer-encoding") === "chunked";
    if (isChunked && result.body) observeReaders(result.body, onError);
  } else if (result?.constructor?.name === "ElysiaCustomStatusResponse") {
    observeResult(Reflect.get(result, "response"), onError);
  } else if (typeof (result as Iterator<unknown> | undefined)?.next === "function") {
    observeIterator(result as Iterator<unknown>, onError);
  }
  return result;
}

function observeReaders(stream: ReadableStream, onError: ErrorListener): void {
  const getReader = stream.getReader.bind(stream);
  overrideMethod(stream, "getReader", () => {
    const reader = getReader();
    return overrideMethod(reader, "read", observeCalls(reader.read.bind(reader), onError));
  });
}

function observeIterator(iterator: Iterator<unknown>, onError: ErrorListener): void {
  overrideMethod(iterator, "next", observeCalls(iterator.next.bind(iterator), onError));
}

/** Returns a function that calls `read`, and reports its error or rejection. */
function observeCalls(read: () => unknown, onError: ErrorListener): () => unknown {
  function reportError(error: unknown): never {
    onError(error);
    throw error;
  }
  return () => {
    try {
      const step = read();
      return step instanceof Promise ? step.catch(reportError) : step;
    } catch (error) {
      reportError(error);
    }
  };
}

function overrideMethod<T>(target: T, name: PropertyKey, value: () => unknown): T {
  return Object.defineProperty(target, name, { configurable: true, value });
}
