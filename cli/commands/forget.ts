import { isCorrupt } from "../../stores/errors.ts";
import type { Command } from "../command.ts";
import { withRecord } from "../store.ts";

export const forget: Command = {
  summary: "Delete a record's outcome, so that its key runs again",
  target: "record",
  help: `Usage: oncekey forget RECORD [--force] [OPTIONS]

Deletes a record's outcome, so that the next request with its key runs the handler again. Exits
with 1 if the record is absent or running.

  --force   Also forget a running or corrupt record. Its handler may overlap with the next one`,
  flags: ["force"],

  run: (invocation) =>
    withRecord(invocation, async (store, id) => {
      const outcome = await store.forget(id, { force: invocation.flags.force }).catch((error) => {
        throw isCorrupt(error) ? new Error(`${error.message}. To clear it, add --force`) : error;
      });
      if (outcome === "absent") return undefined;
      const isRunning = outcome === "running";
      const line = isRunning
        ? `Record ${id} is running, and is unchanged. If its owner has died, add --force.`
        : `Forgot record ${id}. The next request with its key runs again.`;
      return { status: isRunning ? "failure" : "success", lines: [line], json: { id, outcome } };
    }),
};
