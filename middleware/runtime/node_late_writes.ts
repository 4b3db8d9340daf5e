// Overrides the methods of a node:http response after another response was sent in place of the
// handler's. Node would throw ERR_HTTP_HEADERS_SENT for the handler's late writes.

import { ServerResponse } from "node:http";
import type { Head } from "../../formats/result.ts";
import type { Bytes } from "../../internal/bytes.ts";
import { applyHeadArguments, getFinalChunk, getHead, setHead } from "../node/response.ts";

const HEADER_SETTERS = ["setHeader", "setHeaders", "appendHeader", "removeHeader"];
const HEADER_GETTERS = ["getHeader", "getHeaders", "getHeaderNames", "hasHeader"];

/** Discards every write to `response` once its headers are sent. */
export function ignoreLateWrites(response: ServerResponse): void {
  for (const name of [...HEADER_SETTERS, "writeHead", "flushHeaders", "write", "end"]) {
    const method = Reflect.get(response, name);
    Reflect.set(response, name, (...args: unknown[]) => {
      if (!response.headersSent) return Reflect.apply(method, response, args);
      return name === "write" ? false : response;
    });
  }
}

interface LateWriteListener {
  isTimeout(): boolean;
  onTimeoutEnd(): void;
  onEnd(head: Head, body: string | Bytes): void;
  onStream(): void;
}

/**
 * Makes the finished `response` look unsent, with `initialHead`, so that the handler writes its own.
 * A body that is written in chunks calls `onStream` instead of `onEnd`: its source has received
 * "close", so it may be truncated. Another timeout also sees an unsent response, so a write for which
 * `isTimeout` holds is discarded, and its `end` calls `onTimeoutEnd`.
 */
export function captureLateWrites(
  response: ServerResponse,
  initialHead: Head,
  listener: LateWriteListener,
): void {
  const headerStore = new ServerResponse(response.req);
  for (const name of [...HEADER_SETTERS, ...HEADER_GETTERS]) {
    Reflect.set(response, name, (...args: unknown[]) => {
      const result = Reflect.apply(Reflect.get(headerStore, name), headerStore, args);
      return result === headerStore ? response : result;
    });
  }
  setHead(response, initialHead);
  setSentFlags(response, false);

  function write(): boolean {
    if (!listener.isTimeout()) listener.onStream();
    return false;
  }
  Object.assign(response, {
    flushHeaders: write,
    writeHead: (...args: unknown[]) => applyHeadArguments(response, args),
    write,
    end(...args: unknown[]): ServerResponse {
      if (listener.isTimeout()) {
        listener.onTimeoutEnd();
      } else {
        setSentFlags(response, true);
        listener.onEnd(getHead(response), getFinalChunk(args));
      }
      return response;
    },
  });
}

function setSentFlags(response: ServerResponse, value: boolean): void {
  const descriptor = { configurable: true, value };
  Object.defineProperties(response, { headersSent: descriptor, writableEnded: descriptor });
}
