// A map for entries that live as long as a request. A `Map` costs such a request about 5%: the engine
// replaces its table after a few deletions, and each old table keeps the next one alive, with its
// entries, until a full garbage collection.

interface Entry<Value> {
  readonly id: string;
  value: Value;
  next: Entry<Value> | undefined;
}

const MIN_BUCKET_BITS = 8;
/** Ids are digests, so their start suffices as a hash. */
const HASHED_LENGTH = 10;

/** A chained hash table whose keys start with a record's id. It grows, and never shrinks. */
export class IdMap<Value> {
  #buckets: (Entry<Value> | undefined)[] = new Array(2 ** MIN_BUCKET_BITS).fill(undefined);
  #bucketBits = MIN_BUCKET_BITS;
  #size = 0;
  /** Random and odd, so that a client cannot choose keys whose ids share a bucket. */
  readonly #multiplier = Math.random() * 2 ** 32 | 1;

  get(id: string): Value | undefined {
    return this.#findEntry(id)?.value;
  }

  set(id: string, value: Value): void {
    const entry = this.#findEntry(id);
    if (entry) {
      entry.value = value;
      return;
    }
    this.#link({ id, value, next: undefined });
    this.#size++;
    if (this.#size > this.#buckets.length) this.#grow();
  }

  delete(id: string): void {
    const index = this.#findBucket(id);
    let previous: Entry<Value> | undefined;
    let entry = this.#buckets[index];
    for (; entry && entry.id !== id; entry = entry.next) previous = entry;
    if (!entry) return;
    if (previous) previous.next = entry.next;
    else this.#buckets[index] = entry.next;
    this.#size--;
  }

  #findEntry(id: string): Entry<Value> | undefined {
    let entry = this.#buckets[this.#findBucket(id)];
    while (entry && entry.id !== id) entry = entry.next;
    return entry;
  }

  #findBucket(id: string): number {
    let hash = 0;
    for (let index = Math.min(id.length, HASHED_LENGTH) - 1; index >= 0; index--) {
      hash = Math.imul(hash + id.charCodeAt(index), this.#multiplier);
    }
    return hash >>> 32 - this.#bucketBits;
  }

  #link(entry: Entry<Value>): void {
    const index = this.#findBucket(entry.id);
    entry.next = this.#buckets[index];
    this.#buckets[index] = entry;
  }

  #grow(): void {
    const previousBuckets = this.#buckets;
    this.#bucketBits++;
    this.#buckets = new Array(2 ** this.#bucketBits).fill(undefined);
    for (let entry of previousBuckets) {
      while (entry) {
        const { next } = entry;
        this.#link(entry);
        entry = next;
      }
    }
  }
}
