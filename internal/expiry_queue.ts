/** A node in a circular doubly linked list of values that were added with the same delay. */
export class QueueNode<T> {
  readonly expiresAt: number;
  readonly value: T;
  previous: QueueNode<T> = this;
  next: QueueNode<T> = this;

  constructor(expiresAt: number, value: T) {
    this.expiresAt = expiresAt;
    this.value = value;
  }

  /** Removes the node from its queue. It is idempotent. */
  remove(): void {
    this.previous.next = this.next;
    this.next.previous = this.previous;
    this.previous = this.next = this;
  }
}

/**
 * A priority queue by expiry time. Values with the same delay expire in insertion order, and a program
 * uses few distinct delays, so one list for each delay makes every operation take constant time.
 */
export class ExpiryQueue<T> {
  readonly #sentinelsByDelay = new Map<number, QueueNode<T>>();

  /** Adds a value that expires at `now + delay`. `now` must be monotonic. */
  add(now: number, delay: number, value: T): QueueNode<T> {
    let sentinel = this.#sentinelsByDelay.get(delay);
    if (!sentinel) {
      sentinel = new QueueNode(Infinity, undefined as T);
      this.#sentinelsByDelay.set(delay, sentinel);
    }
    const node = new QueueNode(now + delay, value);
    node.previous = sentinel.previous;
    node.next = sentinel;
    sentinel.previous.next = node;
    sentinel.previous = node;
    return node;
  }

  /** The node that expires first. */
  peek(): QueueNode<T> | undefined {
    let earliest: QueueNode<T> | undefined;
    for (const [delay, sentinel] of this.#sentinelsByDelay) {
      if (sentinel.next === sentinel) this.#sentinelsByDelay.delete(delay);
      else if (!earliest || sentinel.next.expiresAt < earliest.expiresAt) earliest = sentinel.next;
    }
    return earliest;
  }
}
