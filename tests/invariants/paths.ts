// The effects of all attempts of an operation together are those of one possible run without a crash.

import { BLOCKS, type Program } from "./programs.ts";

/** One operation, whose handler is `runProgram`. */
export interface PathHistory {
  readonly program: Program;
  /** The steps whose work has succeeded in any attempt. */
  readonly effects: ReadonlySet<string>;
  /** How its last request ended. */
  readonly outcome: "success" | "unknown" | "unfinished";
  /** Whether a running step may have been delayed for a lease, after which a failure is not held. */
  readonly mayHaveStalled: boolean;
}

/** Returns the violations. */
export function checkPath({ program, effects, outcome, mayHaveStalled }: PathHistory): string[] {
  const violations: string[] = [];
  for (const [index, kind] of program.entries()) {
    const prefix = `${index}: `;
    const actual = [...effects].filter((name) => name.startsWith(prefix))
      .map((name) => name.slice(prefix.length));
    // An operation without a success may have only a part of a run's effects.
    const isPossible = BLOCKS[kind].possibleRuns.some((run) =>
      actual.every((name) => run.includes(name)) &&
      (outcome !== "success" || actual.length === run.length)
    );
    if (!isPossible) violations.push(`${kind}: no single run has the effects ${actual.join(", ")}`);
  }

  // No block throws a failure that it has acted on.
  const isUnknownAllowed = mayHaveStalled && program.includes("settled pool");
  if (outcome === "unknown" && !isUnknownAllowed) {
    violations.push(`${program.join(", ")}: a failure became final although no step depends on it`);
  }
  return violations;
}
