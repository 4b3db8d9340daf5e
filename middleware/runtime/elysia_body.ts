// Elysia parses a body before the hooks that authenticate, and keeps only the parsed value. The payload
// is the raw bytes, as in every other entry point. So the request's readers are overridden, until the
// pipeline starts, with ones that cache the bytes. If a parser bypasses them, the request fails.

const CACHED_BODY = Symbol("cached body");
type CachingRequest = Request & { [CACHED_BODY]?: Promise<ArrayBuffer> };

const decoder = new TextDecoder();

const CACHING_READERS = Object.getOwnPropertyDescriptors({
  arrayBuffer(this: CachingRequest): Promise<ArrayBuffer> {
    const body = Object.getPrototypeOf(this).arrayBuffer.call(this);
    this[CACHED_BODY] ??= body;
    return body;
  },
  async bytes(this: Request): Promise<Uint8Array> {
    return new Uint8Array(await this.arrayBuffer());
  },
  async text(this: Request): Promise<string> {
    return decoder.decode(await this.arrayBuffer());
  },
  async json(this: Request): Promise<unknown> {
    return JSON.parse(decoder.decode(await this.arrayBuffer()));
  },
  async formData(this: Request): Promise<FormData> {
    const { headers } = this;
    return await new Response(await this.arrayBuffer(), { headers }).formData() as FormData;
  },
});

export function startCachingBody(request: Request): void {
  // On Node these methods are read-only, so they cannot be assigned.
  Object.defineProperties(request, CACHING_READERS);
}

/** Restores the request's own readers, and returns the body if it has been read. */
export function stopCachingBody(request: CachingRequest): Promise<ArrayBuffer> | undefined {
  for (const name of Object.keys(CACHING_READERS)) Reflect.deleteProperty(request, name);
  return request[CACHED_BODY];
}
