// A model of one record, as the comments of stores/types.ts specify it. It shares no code with the stores.

import type { Claim, Lease, StoredRecord } from "../../stores/types.ts";

/** A lease or a retention of this length ends before the next call. Any other is longer than the test. */
export const SHORT_MS = 1;

/** A record without its times, and with its flags decoded. */
export interface ModelRecord extends StoredRecord {
  bound: boolean;
  graceToken: string | undefined;
}

export class Model {
  #record: ModelRecord | undefined;
  #leaseIsShort = false;
  #retentionIsShort = false;

  /** Expires a short lease or retention, and returns whether there was one. */
  expireShortTimes(): boolean {
    if (!this.#record || this.#record.lapsed) return false;
    const isRunning = this.#record.state === "running";
    if (isRunning && !this.#leaseIsShort) return false;
    if (this.#retentionIsShort) this.#record = undefined;
    else if (isRunning) this.#record = { ...this.#record, lapsed: true };
    else return false;
    return true;
  }

  reserve(claim: Claim): ModelRecord {
    const found = this.#record;
    if (!found) return this.#write("running", claim, { attempt: 1, labels: claim.labels });
    if (found.owner === claim.owner) return found;

    const attempt = found.attempt + 1;
    const isSamePayload = found.fingerprint === claim.fingerprint;
    if (found.state === "free" && (isSamePayload || !found.bound)) {
      const labels = (found.bound && found.labels) || claim.labels;
      return this.#write("running", claim, { attempt, labels });
    }
    if (!found.lapsed || !isSamePayload) return found;
    if (claim.takeover && (claim.afterNotice ?? found.graceToken) === found.graceToken) {
      return this.#write("running", claim, {
        attempt,
        labels: found.labels || claim.labels,
        bound: true,
      });
    }
    if (claim.givesNotice && found.graceToken !== claim.owner) {
      // Only a short lease expires, so its grace period is short too.
      this.#retentionIsShort = claim.retentionMs === SHORT_MS;
      this.#record = { ...found, lapsed: false, graceToken: claim.owner };
    }
    return this.#record!;
  }

  renew(lease: Lease): boolean {
    if (!this.#hasState("running", lease)) return false;
    this.#write("running", lease, { bound: this.#isBound(lease) });
    return true;
  }

  checkpoint(lease: Lease, entry: string): string | undefined {
    if (!this.#hasState("running", lease)) return undefined;
    const before = this.#record!.progress!;
    const progress = before.includes(entry) ? before : before + entry;
    return this.#write("running", lease, { bound: true, progress }).progress;
  }

  complete(lease: Lease, result: string): boolean {
    const { attempt, labels, keepsProgress } = lease;
    if (!this.#record) this.#write("finished", lease, { attempt, labels, result });
    else if (this.#hasState("running", lease)) {
      this.#write("finished", lease, {
        result,
        bound: false,
        ...!keepsProgress && { progress: "" },
      });
    }
    return this.#hasState("finished", lease);
  }

  release(lease: Lease): "released" | "finished" | "lost" {
    const found = this.#record;
    const bound = this.#isBound(lease);
    const isFencingReserve = lease.attempt === 0 && found?.state === "free" &&
      !this.#hasState("free", lease) &&
      (!found.bound || found.fingerprint === lease.fingerprint);
    if (!found || this.#hasState("running", lease) || isFencingReserve) {
      this.#write("free", lease, { attempt: (found ?? lease).attempt, bound });
      if (!bound && lease.leaseMs === SHORT_MS) this.#retentionIsShort = true;
    }
    if (this.#hasState("free", lease)) return "released";
    return this.#hasState("finished", lease) ? "finished" : "lost";
  }

  inspect(): ModelRecord | undefined {
    return this.#record;
  }

  forget(force: boolean): "forgotten" | "absent" | "running" {
    if (!this.#record) return "absent";
    if (this.#record.state === "running" && !force) return "running";
    const cleared = {
      lapsed: false,
      result: "",
      progress: "",
      bound: false,
      graceToken: undefined,
    };
    this.#record = { ...this.#record, state: "free", ...cleared };
    this.#retentionIsShort = false;
    return "forgotten";
  }

  #hasState(state: StoredRecord["state"], { owner }: Claim): boolean {
    return this.#record?.state === state && this.#record.owner === owner;
  }

  #isBound(lease: Lease): boolean {
    return Boolean(lease.bound || this.#record?.bound);
  }

  #write(state: StoredRecord["state"], claim: Claim, changes: Partial<ModelRecord>): ModelRecord {
    const { fingerprint, owner, leaseMs, retentionMs } = claim;
    const kept = this.#record ?? { attempt: 0, progress: "", labels: "", bound: false };
    const cleared = { lapsed: false, result: "", graceToken: undefined };
    this.#leaseIsShort = leaseMs === SHORT_MS;
    this.#retentionIsShort = retentionMs === SHORT_MS;
    this.#record = { ...kept, state, fingerprint, owner, ...cleared, ...changes };
    return this.#record;
  }
}
