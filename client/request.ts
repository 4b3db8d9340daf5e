// Prepares a request that can be sent any number of times, with one key and the same bytes.

export interface PreparedRequest {
  readonly idempotencyKey: string;
  send(signal: AbortSignal): Promise<Response>;
  /** Throws a `TypeError` for a redirect, if the request has `redirect: "error"`. */
  checkRedirect(response: Response): void;
}

const KEY_BYTES = 16;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];

/** Rejects, before anything is sent, for a request that `fetch` would reject. */
export async function prepareRequest(
  input: string | URL | Request,
  init: RequestInit,
): Promise<PreparedRequest> {
  // Some browsers would send a stream as the text "[object ReadableStream]".
  const isStream = init.body instanceof ReadableStream;
  const initialBody = isStream ? await new Response(init.body).arrayBuffer() : init.body;
  // Node accepts an iterable body only with `duplex`. Bun's types need the cast of `input`.
  const requestInit = { ...init, body: initialBody, duplex: "half" } as RequestInit;
  const request = new Request(input as Request, requestInit);
  if (request.mode === "no-cors") {
    throw new TypeError('A request whose mode is "no-cors" cannot have an Idempotency-Key');
  }
  const { protocol } = new URL(request.url);
  if (protocol !== "http:" && protocol !== "https:") {
    throw new TypeError(`The URL's scheme must be "http:" or "https:", not "${protocol}"`);
  }

  const headers = new Headers(request.headers);
  const callerKey = headers.get("idempotency-key") ?? headers.get("x-idempotency-key");
  const idempotencyKey = callerKey ?? createKey();
  if (callerKey === null) headers.set("idempotency-key", idempotencyKey);
  // The body is read once, so a form keeps its boundary and the caller's later changes are not sent.
  const hasBody = request.method !== "GET" && request.method !== "HEAD";
  const body = hasBody ? toReusableBody(await request.arrayBuffer()) : undefined;
  // With "error", `fetch` would report a redirect as it does a network error, which is retried.
  const rejectsRedirects = request.redirect === "error";
  const redirect = rejectsRedirects ? "manual" : request.redirect;
  // Passing any option makes `fetch` reset these two.
  const { referrer, referrerPolicy } = request;
  const options = { ...init, referrer, referrerPolicy, redirect, headers, body };

  return {
    idempotencyKey,
    send: (signal) => fetch(request, { ...options, signal }),
    checkRedirect(response) {
      const isRedirect = response.type === "opaqueredirect" ||
        REDIRECT_STATUSES.includes(response.status);
      if (!rejectsRedirects || !isRedirect) return;
      discardBody(response);
      throw new TypeError('The response is a redirect, and the "redirect" option is "error"');
    },
  };
}

/**
 * Node 22 detaches an `ArrayBuffer` when it sends one, and then cannot follow a 307 or 308. On Deno, a
 * `Blob` that `fetch` rejects before reading it keeps the process alive.
 */
function toReusableBody(bytes: ArrayBuffer): ArrayBuffer | Blob {
  return "Deno" in globalThis ? bytes : new Blob([bytes]);
}

/** Frees the connection of a response that is not returned to the caller. */
export function discardBody(response: Response): void {
  response.body?.cancel().catch(() => {});
}

/** `crypto.randomUUID` is missing on a page that is not served over HTTPS. */
function createKey(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(KEY_BYTES));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
