// Converts what a store returns to the replies of a history, in the same way for both harnesses.

import { decodeJournal, isFinished } from "../../formats/journal.ts";
import { readFlags } from "../../stores/state_machine.ts";
import { type Claim, isRunningUnder, type StoredRecord } from "../../stores/types.ts";
import type { ExpiredLease, Reply } from "./history.ts";

/** A `Reply` without its time, in which an expired lease has its owner's token in place of a request. */
export interface StoreReply extends Omit<Reply, "at" | "expiredLease"> {
  expiredLease?: Omit<ExpiredLease, "owner"> & { ownerToken: string };
}

export function describeReserve(claim: Claim, record: StoredRecord): StoreReply {
  const { attempt, progress = "", owner: ownerToken, lapsedForMs: expiredForMs = 0 } = record;
  if (isRunningUnder(record, claim)) {
    return { status: "granted", attempt, finishedSteps: listFinishedSteps(progress) };
  }
  if (!record.lapsed) return { status: "denied", attempt };
  const hasGracePeriod = readFlags(claim.id, record).graceToken !== undefined;
  return { status: "denied", attempt, expiredLease: { ownerToken, expiredForMs, hasGracePeriod } };
}

export function describeCheckpoint(entries: string, journal: string | undefined): StoreReply {
  if (journal === undefined) return { status: "denied" };
  return { status: "accepted", finishedSteps: listFinishedSteps(entries) };
}

/** Describes the result of `renew`, `complete` or `release`. */
export function describeWrite(result: boolean | string): StoreReply {
  return { status: result === false || result === "lost" ? "denied" : "accepted" };
}

function listFinishedSteps(journal: string): string[] {
  return decodeJournal(journal).filter(isFinished).map(({ name }) => name);
}
