// Bun's server calls the `pull` of a `type: "direct"` stream once, and ends the body when its promise
// resolves. A reader calls `pull` again instead, which would repeat the producer's effects. No API
// exposes a stream's type, so on Bun the global constructor is wrapped to keep each direct source.
// Fallback: a stream that is not recognized is read as an ordinary stream.

// Deno 2.5 has no named export `syncBuiltinESMExports`.
import Module from "node:module";
import webStreams from "node:stream/web";
import { BUN } from "../../internal/platform.ts";

interface DirectSource {
  type: "direct";
  pull(controller: { close(): void }): unknown;
  cancel?(reason: unknown): unknown;
}

const directSources = new WeakMap<ReadableStream, DirectSource>();

// This runs on import, before the application's modules can keep a reference to the constructor.
if (BUN) trackDirectStreams();

/** Makes `getBodyReader` recognize the direct streams that are constructed after this call. */
function trackDirectStreams(): void {
  globalThis.ReadableStream = new Proxy(ReadableStream, {
    construct(target, args, newTarget): ReadableStream {
      const stream = Reflect.construct(target, args, newTarget);
      if (args[0]?.type === "direct") directSources.set(stream, args[0]);
      return stream;
    },
  });
  ReadableStream.prototype.constructor = ReadableStream;
  Reflect.set(webStreams, "ReadableStream", ReadableStream);
  Module.syncBuiltinESMExports();
}

/** Returns a reader that yields what the server would send for `body`. */
export function getBodyReader(body: ReadableStream): ReadableStreamDefaultReader {
  const source = directSources.get(body);
  if (!source) return body.getReader() as ReadableStreamDefaultReader;
  // The lock keeps other code from running the producer too.
  body.getReader();

  let hasStarted = false;
  const singleRunSource: DirectSource = {
    type: "direct",
    pull(controller): unknown {
      if (hasStarted) return;
      hasStarted = true;
      const result = source.pull(controller);
      // A synchronous producer closes the stream itself.
      if (result instanceof Promise) return result.then(() => controller.close());
    },
    cancel: (reason) => source.cancel?.(reason),
  };
  return new ReadableStream(singleRunSource as never).getReader() as ReadableStreamDefaultReader;
}
