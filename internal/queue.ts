interface Link<T> {
  readonly item: T;
  next: Link<T> | undefined;
}

/** A FIFO queue. Unlike that of a large array, its `shift` takes constant time. */
export class Queue<T> {
  #head: Link<T> | undefined;
  #tail: Link<T> | undefined;

  peek(): T | undefined {
    return this.#head?.item;
  }

  push(item: T): void {
    const link = { item, next: undefined };
    if (this.#tail) this.#tail.next = link;
    else this.#head = link;
    this.#tail = link;
  }

  shift(): T | undefined {
    const head = this.#head;
    this.#head = head?.next;
    if (!this.#head) this.#tail = undefined;
    return head?.item;
  }
}
