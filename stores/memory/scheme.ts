import { createInProcessError, type Scheme, withClose } from "../backend.ts";
import { parsePath } from "../connect_options.ts";
import { MemoryStore, type MemoryStoreOptions } from "./store.ts";

export const memory: Scheme<MemoryStoreOptions> = {
  name: "Memory",
  urlFormats: ["memory:"],
  options: { maxBytes: null },

  connect(url, { maxBytes }) {
    if (parsePath(url)) throw new TypeError('Nothing may follow "memory:" in a store URL');
    const close = (): Promise<void> => Promise.resolve();
    return Promise.resolve({
      address: "memory:",
      open: () => Promise.resolve(withClose(new MemoryStore({ maxBytes }), close)),
      createMaintenance() {
        throw createInProcessError();
      },
      close,
    });
  },
};
