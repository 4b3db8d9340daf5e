import { purgeInBatches, throttle } from "../../admin/scan.ts";
import type { Command } from "../command.ts";
import { parseInteger } from "../flags.ts";
import { withStore } from "../store.ts";

const PAUSE_RATIO = 1;

export const purge: Command = {
  summary: "Delete expired records in batches",
  target: "store",
  help: `Usage: oncekey purge [--batch N] [OPTIONS]

Deletes expired records in batches, and pauses after each for as long as it took. It can be
interrupted at any time.

  --batch N   Records per batch (default: 1000)`,
  flags: ["batch"],

  run(invocation) {
    const { flags, terminal } = invocation;
    const batchSize = parseInteger("batch", flags.batch ?? "1000", 1, 100_000);
    return withStore(invocation, async (maintenance) => {
      const { location, noPurgeReason } = maintenance;
      await maintenance.ping();
      const batches = purgeInBatches(await maintenance.openExisting(), batchSize);
      let purged = 0;
      for await (const count of throttle(batches, PAUSE_RATIO)) {
        purged += count;
        if (count < batchSize) continue;
        // The first full batch is reported at once, to show that there is a backlog.
        terminal.printProgress(`Purged ${purged} so far`, { isImmediate: purged === batchSize });
      }
      const line = noPurgeReason
        ? `Nothing to purge: ${noPurgeReason}.`
        : `Purged ${purged} expired record${purged === 1 ? "" : "s"} from ${location}.`;
      return { lines: [line], json: { store: location, purged } };
    });
  },
};
