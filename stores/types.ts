// The store contract. The optional members support grace periods, bound keys and steps. A store without
// them takes an expired lease over at once, and frees a released key for any payload.
//
// Some public names differ from the terms in prose: `lapsed` is an expired lease, a `notice` is a grace
// period, `marks` are the flags, and `progress` is the journal.

/** A request for the lease on one id. */
export interface Claim {
  /** The record's id: a SHA-256 in lowercase hex. */
  readonly id: string;
  /** A hash of the payload, in letters, digits, `-` and `_`. */
  readonly fingerprint: string;
  /**
   * The caller's token, in letters, digits, `-` and `_`. It is generated before the call, so a command
   * that a driver resends finds its own claim.
   */
  readonly owner: string;
  /** How long a grant or a renewal is valid, on the store's clock. */
  readonly leaseMs: number;
  /** How long the record is kept after its lease, its completion or its release. */
  readonly retentionMs: number;
  /** Whether a running record whose lease has expired may be taken over. */
  readonly takeover: boolean;
  /** Allows the takeover only while the record still has the grace period with this token. */
  readonly afterNotice?: string;
  /** Starts a grace period if the lease has expired. Its token is this claim's `owner`. */
  readonly givesNotice?: boolean;
  /** Leaves a free record that has a journal unchanged, so that the caller can read that first. */
  readonly stopsAtProgress?: boolean;
  /** The labels that a grant stores, unless the key is bound and already has some. */
  readonly labels?: string;
}

/** A claim that was granted. */
export interface Lease extends Claim {
  /** The grant's number; 0 if the owner does not know whether its claim was granted. */
  readonly attempt: number;
  /** The key is bound to its payload, or this write binds it. */
  readonly bound?: boolean;
  /** A completion keeps the journal beside the result, instead of deleting it. */
  readonly keepsProgress?: boolean;
}

/** What a store keeps under one id. An expired record counts as absent. */
export interface StoredRecord {
  /** Running under a lease, finished with a result, or free for the next claim. */
  readonly state: "running" | "finished" | "free";
  /** The fingerprint of the last claim. */
  readonly fingerprint: string;
  /** The token of the last owner. */
  readonly owner: string;
  /** How many times the id was granted. It never decreases. */
  readonly attempt: number;
  /** True if the record is running and its lease has expired. */
  readonly lapsed: boolean;
  /** A finished record's outcome: opaque ASCII text with no NUL. Empty in the other states. */
  readonly result: string;
  /** The time since the lease expired, on the store's clock; 0 unless `lapsed`. */
  readonly lapsedForMs?: number;
  /** The flags: opaque text in letters, digits, `-` and `_`. */
  readonly marks?: string;
  /** The journal of the operation's steps: opaque ASCII text with no NUL. */
  readonly progress?: string;
  /** What operators find the record by: opaque ASCII text with no NUL. */
  readonly labels?: string;
}

/** A record with its timestamps, in milliseconds since 1970 on the store's clock. */
export interface InspectedRecord extends StoredRecord {
  /** When the record was first written. */
  readonly createdAt: number;
  /** When the lease expires; in the other states, when the record stopped running. */
  readonly leaseEndsAt: number;
  /** When the record expires. */
  readonly expiresAt: number;
}

/** A record as `list` yields it. A store may truncate its result to 32 characters. */
export interface ListedRecord extends InspectedRecord {
  /** The record's id. */
  readonly id: string;
}

/** The fields of a record that `amend` overwrites. */
export interface Changes extends Partial<Omit<StoredRecord, "attempt" | "lapsed" | "lapsedForMs">> {
  /** If the record stays running, its lease expires this long after the write. */
  readonly leaseMs?: number;
}

/**
 * The precondition of a swap. `state`, `owner` and `attempt` must be equal. If `lapsed` is set, the lease
 * must still be expired, since its owner may have renewed it after the read.
 *
 * A `ResumableStore` also compares `marks`, and `progress` if that is given. While the other fields are
 * equal `progress` only grows, so comparing its length is sufficient.
 */
export type Expected = Pick<
  StoredRecord,
  "state" | "owner" | "attempt" | "lapsed" | "marks" | "progress"
>;

/**
 * The record that a swap writes. Where `progress` or `labels` is `undefined`, the stored value is kept.
 * A new `progress` starts with the expected one, so a store may append only the rest.
 */
export interface Draft extends StoredRecord {
  /** The lease expires this long after the write. It is 0 unless the record is running. */
  readonly leaseMs: number;
  /** The record expires this long after its lease. */
  readonly retentionMs: number;
}

/** Stores records. Each call is atomic and idempotent. If the result is unknown, the call rejects. */
export interface Store {
  /**
   * Grants the id if its record is absent, is free and was not released by this owner, or has an
   * expired lease and the same fingerprint while `takeover` is set. Returns the resulting record: the
   * claim was granted if that is running under the claim's owner.
   *
   * A takeover binds the key, and a bound key is granted only to its own fingerprint. A grace period
   * extends an expired lease by half of its duration, for the same owner. An erased record is never
   * granted, and its owner's later writes store no result and no journal entries.
   */
  reserve(claim: Claim): Promise<StoredRecord>;
  /**
   * Extends the lease, expired or not, and cancels a grace period. Returns false unless the record is
   * running under this owner.
   */
  renew(lease: Lease): Promise<boolean>;
  /**
   * Finishes a record that is running under this owner, or recreates an absent one. Returns true if the
   * record is then finished by this owner. A repeated call does not change the result.
   */
  complete(lease: Lease, result: string): Promise<boolean>;
  /**
   * Frees a record that is running under this owner, or recreates an absent one as free. With attempt 0
   * it also becomes the last owner of a free record, so that its delayed `reserve` is not granted.
   * Returns `"finished"` if this owner completed the record, and `"lost"` if another owner has it.
   *
   * A bound key keeps its fingerprint and journal for `retentionMs`. Any other is kept for `leaseMs`.
   */
  release(lease: Lease): Promise<"released" | "finished" | "lost">;
  /** Reads a record without changing it. */
  inspect(id: string): Promise<InspectedRecord | undefined>;
  /**
   * Frees a record for any payload and deletes its result and journal, so that the key runs again.
   * Without `force`, it leaves a running record unchanged and returns `"running"`.
   */
  forget(id: string, options?: { force?: boolean }): Promise<"forgotten" | "absent" | "running">;
  /** Deletes at most `limit` expired records (1000 by default) and returns their count. */
  purge(limit?: number): Promise<number>;
  /**
   * Returns the ids of at most `limit` expired records. A store whose `purge` skips locked rows has this
   * method, so that `erase` can report them.
   */
  listExpiredIds?(limit: number): Promise<string[]>;
  /**
   * Appends `entries` to the journal unless it contains them, binds the key and renews the lease. Returns
   * the resulting journal, or `undefined` unless the record is running under this owner. `known` is the
   * journal as the owner last read it. Steps require this method.
   */
  checkpoint?(lease: Lease, known: string, entries: string): Promise<string | undefined>;
  /**
   * Yields all records in pages, in no order. A record that exists throughout is yielded at least once.
   * Labels and the functions of `./admin` require this method.
   */
  list?(): AsyncIterable<ListedRecord[]>;
  /**
   * Applies `changes` if the record still has the `state`, `owner`, `attempt` and `marks` of `seen`, and
   * is still `lapsed` if that was. Its retention restarts. `settle` and `erase` require this method.
   */
  amend?(id: string, seen: InspectedRecord, changes: Changes): Promise<boolean>;
}

/** Access to a store's records from inside the application's own transaction. */
export interface Transaction {
  /** Locks the record until the transaction ends. If the lease is lost, aborts it and returns false. */
  lock(lease: Lease): Promise<boolean>;
  /** Finishes the locked record. The write commits or rolls back with the transaction. */
  complete(lease: Lease, result: string): Promise<void>;
  /** Rolls back what the transaction has done since `lock`, even if it later commits. */
  abort(): Promise<void>;
  /** Sends a no-op statement, so that the database does not end the transaction as idle. */
  keepAlive?(): Promise<void>;
  /**
   * As `lock`, for a step. Returns the committed journal, or `undefined` if the lease is lost. Throws a
   * `TypeError` if this transaction already has a step's entries.
   */
  lockForStep?(lease: Lease): Promise<string | undefined>;
  /** Appends to the locked record's journal. The write commits or rolls back with the transaction. */
  checkpoint?(lease: Lease, entries: string): Promise<void>;
}

/** Whether `claim` holds the lease on `record`. */
export function isRunningUnder(record: StoredRecord | undefined, claim: Claim): boolean {
  return record?.state === "running" && record.owner === claim.owner;
}

/** Returns `store`, or throws a `TypeError` if it lacks a method that requests call. */
export function checkStore(store: Store): Store {
  const methods = ["reserve", "renew", "complete", "release", "inspect"] as const;
  if (methods.every((method) => typeof store?.[method] === "function")) return store;
  const advice = store instanceof Promise
    ? "this is a promise; await it first"
    : "use await openStore(url), new MemoryStore(), or a RedisStore or PostgresStore around a client";
  throw new TypeError(`"store" must be a store: ${advice}`);
}
