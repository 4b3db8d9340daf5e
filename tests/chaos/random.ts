/** A seeded random number generator. */
export class Random {
  #state: number;

  constructor(seed: number) {
    this.#state = seed;
  }

  /** A number in [0, 1): a counter, mixed with the finalizer of MurmurHash3. */
  next(): number {
    this.#state = this.#state + 0x9e3779b9 | 0;
    let bits = Math.imul(this.#state ^ this.#state >>> 16, 0x85ebca6b);
    bits = Math.imul(bits ^ bits >>> 13, 0xc2b2ae35);
    return ((bits ^ bits >>> 16) >>> 0) / 2 ** 32;
  }

  /** An integer in [`min`, `max`). */
  nextInteger(min: number, max: number): number {
    return Math.floor(min + this.next() * (max - min));
  }

  pick<T>(values: readonly T[]): T {
    return values[this.nextInteger(0, values.length)]!;
  }

  /** Returns a shuffled copy of `values`. */
  shuffle<T>(values: readonly T[]): T[] {
    const remaining = [...values];
    return values.map(() => remaining.splice(this.nextInteger(0, remaining.length), 1)[0]!);
  }
}
