import { erase as eraseRecords, type EraseReport } from "../../admin/erase.ts";
import type { Store } from "../../stores/types.ts";
import type { Command, Report } from "../command.ts";
import { parseLabels } from "../flags.ts";
import { RECORD_FLAGS, withRecord, withStore } from "../store.ts";

const FAILURE_ADVICE = {
  locked: "is locked by an open transaction. Run this command again",
  unreadable: "is corrupt, and may contain matching data. See inspect, and forget --force",
};

export const erase: Command = {
  summary: "Delete a customer's data, and keep their keys used",
  target: "record",
  help: `Usage: oncekey erase (--label NAME=VALUE | RECORD) [--dry-run] [OPTIONS]

Deletes the results, step values and labels of the matching records, and then all expired records.
A used key gets 410 afterwards. The command can be interrupted and run again. Exits with 1 if a
record could not be erased, or if RECORD is absent.

  --label NAME=VALUE   Select the records with this label. If repeated, all must match
  --dry-run            Count the matching records, and change nothing`,
  flags: ["label", "dry-run"],

  run(invocation) {
    const { flags, argument, terminal } = invocation;
    const labels = flags.label && parseLabels(flags.label);
    const dryRun = flags["dry-run"] ?? false;
    const isByRecord = argument !== undefined || RECORD_FLAGS.some((flag) => flag in flags);
    if (isByRecord === Boolean(labels)) {
      throw new TypeError("Pass either --label NAME=VALUE or one record. See oncekey erase --help");
    }

    function runErasure(store: Store, id?: string): Promise<EraseReport> {
      const onProgress = (report: EraseReport): void =>
        terminal.printProgress(`${formatCounts(report, dryRun)} so far`);
      return eraseRecords(store, { labels, id, dryRun, onProgress });
    }
    if (isByRecord) {
      return withRecord(invocation, async (store, id, location) => {
        const report = await runErasure(store, id);
        return report.scanned || report.failed ? createReport(report, location, dryRun) : undefined;
      });
    }
    return withStore(invocation, async (maintenance) => {
      const report = await runErasure(await maintenance.openExisting());
      return createReport(report, maintenance.location, dryRun);
    });
  },
};

function createReport(report: EraseReport, location: string, dryRun: boolean): Report {
  const { failed, failures } = report;
  const lines = [`${formatCounts(report, dryRun)} in ${location}.`];
  lines.push(...failures.map(({ id, reason }) => `Record ${id} ${FAILURE_ADVICE[reason]}.`));
  if (failed > failures.length) lines.push(`${failed - failures.length} more records failed.`);
  const json = { store: location, dryRun, ...report };
  return { status: failed ? "failure" : "success", lines, json };
}

function formatCounts({ scanned, erased, purged }: EraseReport, dryRun: boolean): string {
  const counts = `${dryRun ? "Would erase" : "Erased"} ${erased} of ${scanned} records`;
  return purged ? `${counts} and purged ${purged}` : counts;
}
