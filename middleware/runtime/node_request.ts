// Reads the body of a node:http request, and returns it to the stream for the handler.

import { Buffer } from "node:buffer";
import type { IncomingMessage } from "node:http";
import type { BodyMemoryBudget, BodyRejection } from "../../http/body_memory_budget.ts";
import { ByteBuffer, type Bytes } from "../../internal/bytes.ts";

/** Resolves with the complete body. Later code can still read all of it from `request`. */
export async function peekBody(
  request: IncomingMessage,
  declaredLength: number | undefined,
  budget: BodyMemoryBudget,
): Promise<Bytes | BodyRejection> {
  // Express's parsers skip the body after a client disconnect, so the handler would get none.
  if (request.destroyed || request.socket.readable === false) return "request_incomplete";
  const buffer = new ByteBuffer(declaredLength);
  const encoding = request.readableEncoding ?? undefined;

  /** Returns `undefined` while more chunks are expected. */
  function readAvailableChunks(): Bytes | BodyRejection | undefined {
    // Calling `read` on an empty stream that has received its last byte would end it.
    while (request.readableLength > 0) {
      const chunk: Buffer | string = request.read();
      const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk;
      const rejection = budget.reserve(buffer.length + bytes.length);
      if (rejection) return rejection;
      buffer.append(bytes);
    }
    if (!hasReceivedLastByte(request)) return undefined;
    if (request.aborted || buffer.length < (declaredLength ?? 0)) return "request_incomplete";

    // The stream emits "end" on the next tick unless it has data again by then.
    const body = Buffer.from(buffer.bytes.buffer, 0, buffer.length);
    if (body.length > 0) request.unshift(encoding ? body.toString(encoding) : body, encoding);
    return buffer.bytes;
  }

  // Unless a read is pending, a "readable" listener starts one on the next tick. If the last byte of an
  // empty body has arrived by then, that read ends the stream, and a later parser cannot read it.
  if (!hasReceivedLastByte(request)) request.read(0);
  let result = budget.check(declaredLength ?? 0) ?? readAvailableChunks();
  result ??= await new Promise<Bytes | BodyRejection>((resolve) => {
    function finish(result: Bytes | BodyRejection | undefined): void {
      if (result === undefined) return;
      request.off("readable", onReadable).off("close", onClose);
      resolve(result);
    }
    const onReadable = (): void => finish(readAvailableChunks());
    const onClose = (): void => finish("request_incomplete");
    request.on("readable", onReadable).on("close", onClose);
  });
  // The unread rest of a rejected body would block the connection's next request.
  if (typeof result === "string") request.resume();
  return result;
}

/**
 * The "end" event is too late for `unshift`, so this reads the stream's private state. Fallback: the
 * public `complete`, which is set in time only for an HTTP/1 request from a real server.
 */
export function hasReceivedLastByte(request: IncomingMessage): boolean {
  return Reflect.get(request, "_readableState")?.ended ?? request.complete;
}
