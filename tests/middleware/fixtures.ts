// Options, stores and streams for the middleware tests. This module loads no framework.

import assert from "node:assert/strict";
import { encodeUtf8 } from "../../internal/bytes.ts";
import { MemoryStore } from "../../mod.ts";
import { interceptStore, sleep } from "../support/http.ts";

/** The required options of every entry point, with `overrides`. */
export function createOptions(overrides = {}) {
  return { store: new MemoryStore(), scope: () => "ada", onEvent() {}, ...overrides };
}

/** The server calls `wait`, which resolves `reached` and then blocks until the test calls `open`. */
export function createGate() {
  const reached = Promise.withResolvers();
  const opened = Promise.withResolvers();
  function wait() {
    reached.resolve();
    return opened.promise;
  }
  return { wait, reached: reached.promise, open: opened.resolve };
}

/** A store whose final write is slower than sending a response. */
export function createSlowStore() {
  const store = new MemoryStore();
  return interceptStore(store, {
    complete: (...args) => sleep(30).then(() => store.complete(...args)),
  });
}

/** A store whose `reserve` waits at `gate`. */
export function createGatedStore(gate) {
  const store = new MemoryStore();
  return interceptStore(store, {
    reserve: (...args) => gate.wait().then(() => store.reserve(...args)),
  });
}

/** An SDK's error for a provider's rate limit. Frameworks respond with its `statusCode`. */
export function createProviderError() {
  return Object.assign(new Error("rate limited"), { statusCode: 429 });
}

/** `respond` returns a stream that has produced "one". `end` adds "two" and closes it. */
export function createStreamSource(headers = { "content-type": "text/event-stream" }) {
  const source = {
    isCancelled: false,
    respond() {
      const stream = new ReadableStream({
        start(controller) {
          source.controller = controller;
          controller.enqueue(encodeUtf8("one"));
        },
        cancel() {
          source.isCancelled = true;
        },
      });
      return new Response(stream, { headers });
    },
    end() {
      source.controller.enqueue(encodeUtf8("two"));
      source.controller.close();
    },
  };
  return source;
}

/** Asserts that the first chunk is "one", and resolves with a reader for the remaining text. */
export async function readFirstChunk(pendingResponse) {
  const reader = (await pendingResponse).body.pipeThrough(new TextDecoderStream()).getReader();
  assert.equal((await reader.read()).value, "one");
  return reader;
}

export async function readRemainingText(reader) {
  let text = "";
  while (true) {
    const { done, value } = await reader.read();
    if (done) return text;
    text += value;
  }
}
