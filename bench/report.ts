// Prints tables. With --write, it also replaces them in bench/README.md.

import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import type { Measurement } from "./measure.ts";

const README = new URL("README.md", import.meta.url);

export const SHOULD_WRITE: boolean = process.argv.includes("--write");

export interface Result extends Measurement {
  runtime: string;
}

/** Rounds to three significant digits. */
export function formatNumber(value: number): string {
  return Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 3 });
}

export function formatRatio(ratio: number): string {
  return `**${ratio.toFixed(2)}**`;
}

/** Reports a row for each workload and target, with four columns for each runtime. */
export function reportResults(section: string, results: Result[]): void {
  const runtimes = [...new Set(results.map(({ runtime }) => runtime))];
  const rows: string[][] = [];
  for (const [workload, ofWorkload] of Map.groupBy(results, ({ workload }) => workload)) {
    let label = workload;
    for (const [name, ofTarget] of Map.groupBy(ofWorkload, ({ name }) => name)) {
      const cells = runtimes.flatMap((runtime) =>
        formatCells(ofTarget.find((result) => result.runtime === runtime))
      );
      rows.push([label, name, ...cells]);
      label = "";
    }
  }
  const headers = runtimes.flatMap((name) => [`${name}, per s`, "Ratio", "p50 / p99 ms", "CPU µs"]);
  reportTable(section, ["Workload", "Target", ...headers], rows);
}

function formatCells(result: Result | undefined): string[] {
  if (!result) return ["", "", "", ""];
  return [
    formatNumber(result.rate),
    result.ratio === undefined ? "" : formatRatio(result.ratio),
    `${formatNumber(result.p50 / 1000)} / ${formatNumber(result.p99 / 1000)}`,
    formatNumber(result.cpu),
  ];
}

/** In the README, the table is between the comments `<!-- section -->` and `<!-- end -->`. */
export function reportTable(section: string, headers: string[], rows: string[][]): void {
  const widths = headers.map((header, column) =>
    Math.max(header.length, ...rows.map((row) => row[column]!.length))
  );
  const formatRow = (cells: string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column]!)).join(" | ")} |`;
  const separators = widths.map((width) => "-".repeat(width));
  const table = [headers, separators, ...rows].map(formatRow).join("\n");
  console.log(`\n${section}\n\n${table}`);
  if (!SHOULD_WRITE) return;

  const [before, rest] = readFileSync(README, "utf8").split(`<!-- ${section} -->`);
  if (rest === undefined) throw new Error(`bench/README.md has no section "${section}"`);
  const after = rest.slice(rest.indexOf("<!-- end -->"));
  writeFileSync(README, `${before}<!-- ${section} -->\n\n${table}\n\n${after}`);
}

/** Runs the suites that the command line names, or all of them. */
export async function runSuites(suites: Record<string, () => Promise<void> | void>): Promise<void> {
  const allNames = Object.keys(suites);
  const selectedNames = process.argv.slice(2).filter((arg) => !arg.startsWith("--"));
  for (const name of selectedNames.length > 0 ? selectedNames : allNames) {
    if (!suites[name]) {
      throw new Error(`No suite "${name}". The suites are: ${allNames.join(", ")}`);
    }
    await suites[name]();
  }
}
