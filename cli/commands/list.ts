import { list as listRecords, type ListProgress } from "../../admin/list.ts";
import { type Outcome, OUTCOMES, type RecordSummary } from "../../admin/summary.ts";
import { checkChoice } from "../../internal/validation.ts";
import type { Command } from "../command.ts";
import { parseLabels } from "../flags.ts";
import { withStore } from "../store.ts";
import { formatLabels, formatSteps, formatTime, summaryToJson } from "../summary.ts";
import { formatJson, formatTable } from "../terminal.ts";

/** Rows are printed as they are found, so the widths cannot be measured. */
const COLUMN_WIDTHS = { ID: 64, OUTCOME: 11, STATUS: 6, CREATED: 24, LABELS: 24, STEPS: 0 };

export const list: Command = {
  summary: "List records by outcome and label",
  target: "store",
  help: `Usage: oncekey list [--outcome LIST] [--label NAME=VALUE] [OPTIONS]

Prints the matching records as it finds them, in no order. With --json, each is one line of JSON.
It reads every record, and pauses for 75% of the time.

  --outcome LIST       Select any of these outcomes, separated by commas:
                       ${OUTCOMES.join(",")}
  --label NAME=VALUE   Select the records with this label. If repeated, all must match`,
  flags: ["outcome", "label"],

  run(invocation) {
    const { flags, terminal } = invocation;
    const outcome = flags.outcome?.flatMap((text) => text.split(","))
      .map((name) => checkChoice("--outcome", name as Outcome, OUTCOMES));
    const labels = parseLabels(flags.label);
    const pendingLines = flags.json ? [] : [formatRow(Object.keys(COLUMN_WIDTHS))];
    let counts = "0 of 0 records match";

    async function onProgress({ scanned, matched }: ListProgress): Promise<void> {
      await terminal.printStdout(pendingLines.splice(0));
      counts = `${matched} of ${scanned} records match`;
      terminal.printProgress(`${counts} so far`);
    }
    return withStore(invocation, async (maintenance) => {
      const store = await maintenance.openExisting();
      for await (const summary of listRecords(store, { outcome, labels, onProgress })) {
        pendingLines.push(flags.json ? formatJson(summaryToJson(summary)) : formatSummary(summary));
      }
      await terminal.printStdout(pendingLines);
      terminal.printStderr(`${counts} in ${maintenance.location}`);
      return {};
    });
  },
};

function formatSummary({ id, outcome, status, createdAt, labels, steps }: RecordSummary): string {
  const created = formatTime(createdAt);
  return formatRow([id, outcome, status, created, formatLabels(labels), formatSteps(steps)]);
}

function formatRow(cells: (string | number | undefined)[]): string {
  return formatTable([cells.map((cell) => `${cell || "-"}`)], Object.values(COLUMN_WIDTHS))[0]!;
}
