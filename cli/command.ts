import type { Flags } from "./flags.ts";
import type { Terminal } from "./terminal.ts";

/** `failure` is a negative result, such as a missing record. After an `error` there is no result. */
export const EXIT_CODES = { success: 0, failure: 1, error: 2, inconclusive: 3 } as const;

/** A parsed command line and its environment. */
export interface Invocation {
  readonly flags: Flags;
  /** The positional argument after the command's name. */
  readonly argument?: string;
  readonly env: Record<string, string | undefined>;
  readonly terminal: Terminal;
}

/** A command's result, as text and for `--json`. A command that streams its output has neither. */
export interface Report {
  /** The default is `success`. */
  readonly status?: keyof typeof EXIT_CODES;
  readonly lines?: string[];
  readonly json?: object;
}

export interface Command {
  readonly summary: string;
  /** The command also accepts the flags and the argument that select its target. */
  readonly target: "store" | "record" | "endpoint";
  /** The help text and the flags, without those of `target`. */
  readonly help: string;
  readonly flags: (keyof Flags)[];
  run(invocation: Invocation): Report | Promise<Report>;
}
