import type { Scheme } from "../backend.ts";
import { parseServerUrl } from "../connect_options.ts";
import { DEFAULT_PREFIX, type RedisStoreOptions } from "./options.ts";

export const redis: Scheme<RedisStoreOptions> = {
  name: "Redis",
  urlFormats: ["redis://", "rediss://"],
  options: {
    prefix: { value: "TEXT", help: `the prefix of each key (default: ${DEFAULT_PREFIX})` },
    allowEviction: { help: "accept a server that may evict records" },
    allowDataLoss: { help: "accept a server with no append-only file or replica" },
    minReplicas: null,
  },

  async connect(text, { ca, prefix, allowEviction, allowDataLoss, minReplicas }) {
    const url = parseServerUrl(text);
    const { createBackend } = await import("./connect.ts");
    return createBackend(url, { prefix, allowEviction, allowDataLoss, minReplicas }, ca);
  },
};
