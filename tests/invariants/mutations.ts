// Deliberate bugs in a store. The simulation and chaos must both report a violation for each of them.

import type { Store } from "../../stores/types.ts";

/** Returns the methods that replace those of `store`. */
type Mutate = (store: Store, lossRate: number) => Partial<Store>;

export const MUTATIONS = {
  /** Without a record's flags, the protocol takes an expired lease over at once. */
  "no-grace-period": (store) => ({
    reserve: async (claim) => ({ ...await store.reserve(claim), marks: undefined }),
  }),

  /** Acknowledges the fraction `lossRate` of the checkpoints without writing them. */
  "lost-checkpoint": (store, lossRate) => ({
    async checkpoint(lease, known, entries) {
      if (Math.random() < lossRate) return known + entries;
      return await store.checkpoint!(lease, known, entries);
    },
  }),

  /** Acknowledges every checkpoint, and writes it to a running record whoever owns that. */
  "no-owner-check": (store) => ({
    async checkpoint(lease, known, entries) {
      const { owner, attempt } = await store.inspect(lease.id) ?? lease;
      const stored = await store.checkpoint!({ ...lease, owner, attempt }, known, entries);
      return stored ?? known + entries;
    },
  }),

  /** Acknowledges the completion of a replaced owner, which then sends an unrecorded success. */
  "stale-completion": (store) => ({
    async complete(lease, result) {
      await store.complete(lease, result);
      return true;
    },
  }),
} satisfies Record<string, Mutate>;

export type Mutation = keyof typeof MUTATIONS;

export function applyMutation(store: Store, mutation: Mutation | undefined, lossRate = 1): Store {
  if (!mutation) return store;
  const mutate: Mutate = MUTATIONS[mutation];
  return {
    reserve: (claim) => store.reserve(claim),
    renew: (lease) => store.renew(lease),
    complete: (lease, result) => store.complete(lease, result),
    release: (lease) => store.release(lease),
    checkpoint: (lease, known, entries) => store.checkpoint!(lease, known, entries),
    inspect: (id) => store.inspect(id),
    forget: (id) => store.forget(id),
    purge: (limit) => store.purge(limit),
    ...mutate(store, lossRate),
  };
}
