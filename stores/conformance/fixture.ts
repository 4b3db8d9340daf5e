import { toText } from "../../internal/bytes.ts";
import { sleep } from "../../internal/clock.ts";
import type { Claim, InspectedRecord, Lease, Store, StoredRecord } from "../types.ts";

/** Tests by name. Each rejects if the store violates the rule that its name states. */
export type Rules = Record<string, (t: Fixture) => Promise<void>>;

// No test depends on speed: a duration is either longer than the test, or the test waits until it ends.
export const LONG_MS = 60_000;
export const SHORT_MS = 20;

/** Every character that a result may contain, and sequences that break an unescaped query. */
export const SPECIAL_TEXT = String.fromCharCode(...Array.from({ length: 127 }, (_, i) => i + 1)) +
  String.raw`'; -- $1 $& \' \u0000 {"a":[1]} 1:r:x:1:`;

/** Waits until a lease and a retention of `SHORT_MS` have both ended. */
export function waitForExpiry(): Promise<void> {
  return sleep(SHORT_MS * 2 + 30);
}

export function createId(): string {
  return toText(crypto.getRandomValues(new Uint8Array(32)), "hex");
}

/** Throws unless `actual` equals `expected`. Of an object, only the expected members are compared. */
export function expect(label: string, actual: unknown, expected: unknown): void {
  const compared = expected instanceof Object && actual instanceof Object
    ? Object.fromEntries(Object.keys(expected).map((name) => [name, Reflect.get(actual, name)]))
    : actual;
  if (JSON.stringify(compared) === JSON.stringify(expected)) return;
  const format = (value: unknown) => JSON.stringify(value)?.slice(0, 300);
  throw new Error(`${label}: expected ${format(expected)}, got ${format(compared)}`);
}

/** The context of one test: a new id, and the stores under test. */
export class Fixture {
  readonly id: string = createId();
  readonly #stores: Store[];
  #callCount = 0;

  constructor(stores: Store[]) {
    this.#stores = stores;
  }

  /** The next of the stores, in round-robin order. */
  get store(): Store {
    return this.#stores[this.#callCount++ % this.#stores.length]!;
  }

  /** Creates the claim of a new owner. */
  createClaim(overrides?: Partial<Claim>): Claim {
    const times = { leaseMs: LONG_MS, retentionMs: LONG_MS };
    const owner = crypto.randomUUID();
    return { id: this.id, fingerprint: "same", owner, takeover: true, ...times, ...overrides };
  }

  /** Reserves as a new owner, and expects the resulting record to match `expected`. */
  async expectReserve(expected: Partial<StoredRecord>, overrides?: Partial<Claim>): Promise<void> {
    expect("reserve", await this.store.reserve(this.createClaim(overrides)), expected);
  }

  async expectStored(expected: Partial<InspectedRecord> | undefined, id = this.id): Promise<void> {
    expect("inspect", await this.store.inspect(id), expected);
  }

  /** Reserves as a new owner, and expects a grant of `attempt`. The returned lease has long times. */
  async acquire(attempt: number, overrides?: Partial<Claim>): Promise<Lease> {
    const claim = this.createClaim(overrides);
    const { owner, fingerprint } = claim;
    await this.expectReserve({ state: "running", owner, fingerprint, attempt }, claim);
    return { ...claim, leaseMs: LONG_MS, retentionMs: LONG_MS, attempt };
  }

  /** Acquires the first lease, and waits until it has expired. */
  async acquireExpired(overrides?: Partial<Claim>): Promise<Lease> {
    const lease = await this.acquire(1, { leaseMs: SHORT_MS, ...overrides });
    await waitForExpiry();
    return lease;
  }

  /** Reserves as 40 concurrent owners, and expects exactly one grant, of `attempt`. */
  async raceClaims(attempt: number): Promise<Lease> {
    const claims = Array.from({ length: 40 }, () => this.createClaim());
    const records = await Promise.all(claims.map((claim) => this.store.reserve(claim)));
    const winners = claims.filter(({ owner }, index) => records[index]!.owner === owner);
    expect("the number of grants among 40 concurrent reserves", winners.length, 1);
    await this.expectStored({ owner: winners[0]!.owner, attempt });
    return { ...winners[0]!, attempt };
  }

  /** Races `write` with a takeover on each of 20 expired leases. Exactly one of them must succeed. */
  async raceTakeover(write: (store: Store, lease: Lease) => Promise<boolean>): Promise<void> {
    const leases = await Promise.all(
      Array.from({ length: 20 }, () => this.acquireExpired({ id: createId() })),
    );
    await Promise.all(leases.map(async (lease, index) => {
      const claim = this.createClaim({ id: lease.id });
      // In every second race the takeover is sent first.
      const earlyTakeover = index % 2 ? this.store.reserve(claim) : undefined;
      const [isWritten, { owner }] = await Promise.all([
        write(this.store, lease),
        earlyTakeover ?? this.store.reserve(claim),
      ]);
      expect("the number of winners", Number(isWritten) + Number(owner === claim.owner), 1);
    }));
  }

  /** Expects every write under `lease` to be rejected, and to leave the record unchanged. */
  async expectFenced(lease: Lease): Promise<void> {
    const record = await this.store.inspect(this.id);
    expect("a previous owner's renew", await this.store.renew(lease), false);
    expect("a previous owner's complete", await this.store.complete(lease, "stale"), false);
    expect("a previous owner's release", await this.store.release(lease), "lost");
    await this.expectStored(record);
  }
}
