import { escapeToAscii } from "../internal/bytes.ts";

export interface OutputStreams {
  readonly stdout: { write(text: string, onFlushed: () => void): unknown };
  readonly stderr: { write(text: string): unknown };
}

const PROGRESS_INTERVAL_MS = 1000;

/** Prints lines, which may contain stored data, with their control characters escaped. */
export class Terminal {
  readonly #streams: OutputStreams;
  #progressPrintedAt = performance.now();

  constructor(streams: OutputStreams) {
    this.#streams = streams;
  }

  /** Resolves once the lines are flushed, so that a slow reader can apply backpressure. */
  printStdout(lines: string[]): Promise<void> {
    if (lines.length === 0) return Promise.resolve();
    const text = lines.map((line) => `${escapeControlCharacters(line)}\n`).join("");
    return new Promise((resolve) => this.#streams.stdout.write(text, () => resolve()));
  }

  printStderr(line: string): void {
    this.#streams.stderr.write(`${escapeControlCharacters(line)}\n`);
  }

  /** Prints to stderr at most once a second, so a quick command prints no progress. */
  printProgress(line: string, { isImmediate = false } = {}): void {
    if (!isImmediate && performance.now() - this.#progressPrintedAt < PROGRESS_INTERVAL_MS) return;
    this.#progressPrintedAt = performance.now();
    this.printStderr(line);
  }
}

/** This includes invisible formatting characters, such as bidi overrides, and line separators. */
function escapeControlCharacters(text: string): string {
  const escape = (character: string): string => `\\u{${character.codePointAt(0)!.toString(16)}}`;
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escape);
}

export function formatJson(value: object): string {
  return escapeToAscii(JSON.stringify(value));
}

/** Aligns the columns of `rows`. By default, each is as wide as its longest cell. */
export function formatTable(rows: string[][], widths?: number[]): string[] {
  const getWidth = (column: number): number =>
    widths?.[column] ?? Math.max(...rows.map((row) => row[column]!.length));
  return rows.map((row) =>
    row.map((cell, column) => cell.padEnd(getWidth(column))).join("  ").trimEnd()
  );
}
