// Labels and encryption on the memory store, compared with the cipher alone on the same bytes.

import { MemoryStore, withIdempotency } from "../../mod.ts";
import type { Workload } from "../measure.ts";
import { postOrder } from "./request.ts";

const SIZES = { "100 B": 100, "1 MiB": 1024 * 1024 };
const TRIAL_MS = 250;

export async function* listEncryptionWorkloads(): AsyncIterable<Workload> {
  const algorithm = { name: "AES-GCM", length: 256 };
  const key = await crypto.subtle.generateKey(algorithm, false, ["encrypt", "decrypt"]);
  const cipher = { name: "AES-GCM", iv: new Uint8Array(12) };
  const optionsByName = {
    plain: {},
    labels: { labels: () => ({ tenant: "acme", route: "orders" }) },
    encryption: { encryption: { keys: [key] } },
  };

  for (const [sizeName, size] of Object.entries(SIZES)) {
    const text = "x".repeat(size);
    const plaintext = new TextEncoder().encode(text);
    const ciphertext = await crypto.subtle.encrypt(cipher, key, plaintext);
    const respond = (): Response =>
      new Response(text, { status: 201, headers: { "content-type": "text/plain" } });

    for (const isReplay of [false, true]) {
      const targets: Workload["targets"] = Object.entries(optionsByName).map(([name, options]) => {
        const handler = withIdempotency(respond, {
          store: new MemoryStore(),
          scope: () => "user-7",
          // The records of first requests expire at once, or the large ones would fill the memory.
          retentionMs: isReplay ? 3_600_000 : 1,
          waitMs: 1000,
          ...options,
        });
        return { name, call: () => postOrder(handler, isReplay ? "replayed" : undefined) };
      });
      targets.push({
        name: "cipher",
        call: () =>
          isReplay
            ? crypto.subtle.decrypt(cipher, key, ciphertext)
            : crypto.subtle.encrypt(cipher, key, plaintext),
      });
      yield {
        name: `${isReplay ? "replay" : "first"}, ${sizeName}`,
        inFlightCount: size > 100_000 ? 4 : 64,
        trialMs: TRIAL_MS,
        targets,
      };
    }
  }
}
