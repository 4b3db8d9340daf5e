import { checkInteger, checkNoOthers, checkType } from "../../internal/validation.ts";

/** Options of {@linkcode RedisStore}. */
export interface RedisStoreOptions {
  /**
   * The prefix of each key, which the record's id follows.
   *
   * @default {"idem:"}
   */
  prefix?: string;
  /**
   * Accepts a server that may evict records. A key whose record is evicted runs again.
   *
   * @default {false}
   */
  allowEviction?: boolean;
  /**
   * Accepts a server that has neither an append-only file nor a connected replica. A crash of that
   * server loses records, and their keys run again.
   *
   * @default {false}
   */
  allowDataLoss?: boolean;
  /**
   * How many replicas must acknowledge a reservation, step or outcome before it counts as stored. A
   * write that they do not acknowledge within 500 ms fails. Replays and renewals do not wait.
   *
   * @default {0}
   */
  minReplicas?: number;
}

export const DEFAULT_PREFIX = "idem:";

const MAX_REPLICAS = 1000;

/** Validates `options`, and fills in their defaults. */
export function resolveOptions(options: RedisStoreOptions): Required<RedisStoreOptions> {
  const {
    prefix = DEFAULT_PREFIX,
    allowEviction = false,
    allowDataLoss = false,
    minReplicas = 0,
    ...others
  } = options;
  checkNoOthers(others);
  return {
    prefix: checkType("prefix", prefix, "string"),
    allowEviction: checkType("allowEviction", allowEviction, "boolean"),
    allowDataLoss: checkType("allowDataLoss", allowDataLoss, "boolean"),
    minReplicas: checkInteger("minReplicas", minReplicas, 0, MAX_REPLICAS),
  };
}
