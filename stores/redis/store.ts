import { encodeFlags } from "../../formats/flags.ts";
import { IdMap } from "../../internal/id_map.ts";
import { SingleFlight } from "../../internal/single_flight.ts";
import { Batcher, type BatchItem, LARGE_BATCH_OPTIONS } from "../batcher.ts";
import { checkAdapterFunction } from "../driver_shapes.ts";
import { isCorrupt, StoreError } from "../errors.ts";
import { ResumableStore } from "../swap_store.ts";
import type { Draft, Expected, InspectedRecord, ListedRecord, StoredRecord } from "../types.ts";
import type { RedisCommand } from "./adapters.ts";
import { findFatalFinding } from "./doctor.ts";
import { listRecords } from "./listing.ts";
import { type RedisStoreOptions, resolveOptions } from "./options.ts";
import * as queries from "./queries.ts";
import type { Swap } from "./queries.ts";
import { ReplicaWaiter } from "./replication.ts";
import { isSingleNode } from "./single_node.ts";
import { EMPTY_RECORD, parseValue, parseValueWithTimes } from "./value.ts";

/** A failover or an operator can change the server's settings while the application runs. */
const CHECK_INTERVAL_MS = 60_000;
/** A write that sends more than this is queued behind other such writes. */
const LARGE_WRITE_BYTES = 64 * 1024;

/** The connection pipelines its commands, so a batch need not wait for earlier ones. */
const MAX_PENDING_BATCHES = 1024;

/** A script blocks the server for about 10 µs per key. */
const MAX_SCRIPT_KEYS = 64;

/** Replaces a corrupt record that is forgotten. For a day, it fences a late completion. */
const FORGOTTEN: Draft = {
  ...EMPTY_RECORD,
  state: "free",
  marks: encodeFlags({ leaseMs: 0 }),
  leaseMs: 0,
  retentionMs: 24 * 60 * 60 * 1000,
};

type SwapResult = StoredRecord | undefined;
type Batch = BatchItem<Swap, SwapResult>[];

/** Keeps records in Redis: one round trip to reserve or replay, and one to complete. */
export class RedisStore extends ResumableStore {
  readonly #command: RedisCommand;
  readonly #prefix: string;
  readonly #replicaWaiter: ReplicaWaiter | undefined;
  #options: Required<RedisStoreOptions>;
  // A connection is sequential, so a small command waits for every large one that was sent before it.
  // These limit that to one batch of large writes, and to one copy of a result that many requests replay.
  readonly #largeWrites = new Batcher<Swap, SwapResult>({
    ...LARGE_BATCH_OPTIONS,
    countBytes: countSentBytes,
    send: (batch) => this.#sendSeparately(batch),
  });
  readonly #claims = new SingleFlight<string, SwapResult>(new IdMap());
  // On a single node, the small writes of one event loop iteration share a script. Creations have their
  // own, because a full server must reject them and no other write.
  readonly #creations = this.#createBatcher();
  readonly #replacements = this.#createBatcher();
  /** True only between a server check that has shown it and the next check. */
  #isSingleNode = false;
  #pendingCommandCount = 0;
  #isServerAccepted = false;
  #nextCheckAt = 0;
  #pendingCheck: Promise<void> | undefined;

  /** Uses a client that the application owns, and never closes it. */
  constructor(command: RedisCommand, options: RedisStoreOptions = {}) {
    super();
    checkAdapterFunction("RedisStore", command, "fromNodeRedis");
    this.#command = command;
    this.#options = resolveOptions(options);
    const { prefix, minReplicas } = this.#options;
    this.#prefix = prefix;
    this.#replicaWaiter = minReplicas > 0 ? new ReplicaWaiter(command, minReplicas) : undefined;
  }

  /**
   * Rejects if the server cannot be reached, is too old, is a replica, may evict, has neither an
   * append-only file nor a replica, or does not run the store's scripts. The store checks this itself on
   * first use and every minute; call it to fail at start-up instead.
   */
  ready(): Promise<void> {
    this.#nextCheckAt = performance.now() + CHECK_INTERVAL_MS;
    this.#isSingleNode = false;
    this.#pendingCheck ??= this.#checkServer().finally(() => {
      this.#pendingCheck = undefined;
    });
    return this.#pendingCheck;
  }

  /** See {@linkcode ResumableStore}. */
  protected swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined> {
    const swap = { id, key: this.#prefix + id, expected, draft };
    // Concurrent claims on one id share a command: one is sent, and all get the resulting record.
    const isClaim = !expected && draft.state === "running";
    const result = isClaim ? this.#claims.run(id, () => this.#sendClaim(swap)) : this.#send(swap);

    const waiter = this.#replicaWaiter;
    // If a failover loses a renewal, the grace period lets the owner renew again.
    const isRenewal = draft.state === "running" && draft.progress === undefined;
    if (!waiter || isRenewal) return result;
    return result.then(async (record) => {
      // A repeated call finds its own earlier write, which the replicas may still lack.
      if (record?.owner === draft.owner) await waiter.waitForReplicas(swap.key);
      return record;
    });
  }

  /** See {@linkcode Store.inspect}. */
  async inspect(id: string): Promise<InspectedRecord | undefined> {
    try {
      const reply = await queries.readWithTimes(this.#command, this.#prefix + id);
      return Array.isArray(reply) ? parseValueWithTimes(id, reply) : undefined;
    } catch (error) {
      throw queries.translateError(id, error);
    }
  }

  /**
   * See {@linkcode Store.list}. It needs the `SCAN` privilege, and rejects if a restart, a failover or a
   * moving slot may have hidden a record from it.
   */
  list(): AsyncIterable<ListedRecord[]> {
    return listRecords(this.#command, this.#prefix);
  }

  /** See {@linkcode Store.forget}. With `force`, it also frees a record that cannot be read. */
  override async forget(
    id: string,
    options: { force?: boolean } = {},
  ): Promise<"forgotten" | "absent" | "running"> {
    try {
      return await super.forget(id, options);
    } catch (error) {
      if (!isCorrupt(error) || !options.force) throw error;
      await queries.overwriteValue(this.#command, this.#prefix + id, FORGOTTEN);
      return "forgotten";
    }
  }

  /** Deletes nothing: Redis expires records itself. */
  purge(): Promise<number> {
    return Promise.resolve(0);
  }

  #sendClaim(swap: Swap): Promise<SwapResult> {
    return this.#isServerAccepted ? this.#send(swap) : this.ready().then(() => this.#send(swap));
  }

  #send(swap: Swap): Promise<SwapResult> {
    if (countSentBytes(swap) > LARGE_WRITE_BYTES) return this.#largeWrites.add(swap);
    // An idle store has no calls to batch, and a queue would only delay this one.
    if (!this.#isSingleNode || this.#pendingCommandCount === 0) return this.#sendAlone(swap);
    return (swap.expected ? this.#replacements : this.#creations).add(swap);
  }

  #createBatcher(): Batcher<Swap, SwapResult> {
    return new Batcher({
      maxConcurrency: MAX_PENDING_BATCHES,
      minSplitCalls: MAX_SCRIPT_KEYS,
      flushesEagerly: true,
      countBytes: countSentBytes,
      send: (batch) => this.#sendTogether(batch),
    });
  }

  async #sendTogether(batch: Batch): Promise<void> {
    this.#checkServerIfDue();
    if (batch.length === 1 || !this.#isSingleNode) return await this.#sendSeparately(batch);
    let replies: unknown[];
    try {
      replies = await this.#sendCommand(batch.map((item) => item.call));
    } catch (error) {
      // The server may accept some of the swaps. A creation is safe to send twice.
      if (queries.isErrorReply(error)) return await this.#sendSeparately(batch);
      // The next connection may lead to other servers.
      this.#isSingleNode = false;
      throw error;
    }
    batch.forEach(({ call, resolve, reject }, index) => {
      try {
        const reply = replies[index];
        resolve(
          call.expected && reply === queries.SEND_ALONE
            ? this.#sendAlone(call)
            : this.#readReply(call, reply),
        );
      } catch (error) {
        reject(error);
      }
    });
  }

  async #sendSeparately(batch: Batch): Promise<void> {
    await Promise.all(
      batch.map((item) => this.#sendAlone(item.call).then(item.resolve, item.reject)),
    );
  }

  async #sendAlone(swap: Swap): Promise<SwapResult> {
    if (!swap.expected) this.#checkServerIfDue();
    let replies: unknown[];
    try {
      replies = await this.#sendCommand([swap]);
    } catch (error) {
      // A server that blocks writes rejects a creation even if the key exists.
      const isBlocked = !swap.expected && queries.isWriteBlocked(error);
      const record = isBlocked ? await this.inspect(swap.id) : undefined;
      if (record) return record;
      throw queries.translateError(swap.id, error);
    }
    return this.#readReply(swap, replies[0]);
  }

  /** Either all of `swaps` expect a record, or none does. */
  async #sendCommand(swaps: Swap[]): Promise<unknown[]> {
    const send = swaps[0]!.expected ? queries.replaceValues : queries.createValues;
    this.#pendingCommandCount++;
    try {
      return await send(this.#command, swaps);
    } finally {
      this.#pendingCommandCount--;
    }
  }

  #readReply({ id, expected, draft }: Swap, reply: unknown): SwapResult | Promise<SwapResult> {
    if (expected) {
      if (!Array.isArray(reply)) return undefined;
      return reply.length === 0 ? draft : parseValueWithTimes(id, reply);
    }
    if (reply === null) return draft;
    const record = parseValue(id, String(reply));
    // Whether a lease has expired depends on the key's TTL, which SET does not return.
    return record.state === "running" ? this.inspect(id) : record;
  }

  #checkServerIfDue(): void {
    // If the server does not reply, it stays accepted.
    if (performance.now() > this.#nextCheckAt) this.ready().catch(() => {});
  }

  async #checkServer(): Promise<void> {
    const finding = await findFatalFinding(this.#command, this.#options);
    this.#isServerAccepted = !finding;
    if (finding) throw new StoreError("misconfigured", `${finding.detail}. ${finding.advice}`);
    // Persistence is required only at start-up. A newly promoted primary has no replica for a while, and
    // rejecting it would turn each failover into an outage.
    this.#options = { ...this.#options, allowDataLoss: true };
    this.#isSingleNode = await isSingleNode(this.#command, this.#prefix);
  }
}

/** Only the part of the journal that follows `expected.progress` is sent. */
function countSentBytes({ expected, draft }: Swap): number {
  return draft.result.length + (draft.progress?.length ?? 0) - (expected?.progress?.length ?? 0);
}
