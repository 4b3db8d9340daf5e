// What earlier attempts have stored, by the step's name.

import { isFinished, type Journal, type JournalEntry } from "../../formats/journal.ts";

export interface StoredResult {
  readonly entry: JournalEntry;
  /** The entry's index in the journal, which is in the order of delivery. */
  readonly position: number;
}

interface StoredStep {
  /** The results of the step's first calls. */
  readonly failures: StoredResult[];
  /** The result of the call after those. */
  finished?: StoredResult;
  callCount: number;
}

export class StoredSteps {
  readonly #steps = new Map<string, StoredStep>();
  readonly #unvisitedNames: Set<string>;

  constructor(journal: Journal) {
    for (const [position, entry] of journal.entries()) {
      // An entry with the empty name is about the whole operation.
      if (entry.name === "") continue;
      const step = this.#steps.get(entry.name) ?? { failures: [], callCount: 0 };
      this.#steps.set(entry.name, step);
      if (entry.kind === "failure") step.failures.push({ entry, position });
      if (isFinished(entry)) step.finished ??= { entry, position };
    }
    this.#unvisitedNames = new Set(this.#steps.keys());
  }

  get size(): number {
    return this.#steps.size;
  }

  /** The stored steps that this attempt has not called. */
  get unvisitedNames(): ReadonlySet<string> {
    return this.#unvisitedNames;
  }

  /** Whether an earlier attempt is known to have begun the step. */
  has(name: string): boolean {
    return this.#steps.has(name);
  }

  countFailures(name: string): number {
    return this.#steps.get(name)?.failures.length ?? 0;
  }

  /** Counts a call of the step, and returns the result that is stored for that call. */
  visit(name: string): StoredResult | undefined {
    const step = this.#steps.get(name);
    if (!step) return undefined;
    this.#unvisitedNames.delete(name);
    return step.failures[step.callCount++] ?? step.finished;
  }
}
