// One transaction, on the application's side of its connection.

import type { Lease, Transaction } from "../../../stores/types.ts";
import type { Statement } from "../../invariants/history.ts";
import type { Request } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";
import { type Database, Session } from "./database.ts";
import type { Message, Network } from "./network.ts";

/** How long the driver takes to detect a dead connection. */
const SOCKET_TIMEOUT_MS = 2.5 * LEASE_MS;

export class Connection implements Required<Transaction> {
  readonly session: Session;
  readonly #network: Network;
  readonly #request: Request;
  #previousStatement: Promise<unknown> = Promise.resolve();
  #isBroken = false;

  constructor(database: Database, network: Network, request: Request) {
    this.session = new Session(database);
    this.#network = network;
    this.#request = request;
  }

  async lock(lease: Lease): Promise<boolean> {
    return await this.lockForStep(lease) !== undefined;
  }

  lockForStep(lease: Lease): Promise<string | undefined> {
    return this.#send(
      "lock",
      () => this.session.lock(lease),
      (journal) => ({ status: journal === undefined ? "denied" : "accepted" }),
    );
  }

  complete(_: Lease, result: string): Promise<void> {
    return this.#send("write", () => this.session.write({ result }));
  }

  checkpoint(_: Lease, entries: string): Promise<void> {
    return this.#send("write", () => this.session.write({ entries }));
  }

  keepAlive(): Promise<void> {
    return this.#send("keepAlive", () => this.session.keepAlive());
  }

  async abort(): Promise<void> {
    await this.#send("abort", () => this.session.abort()).catch(() => {});
  }

  async commit(): Promise<void> {
    await this.#send(
      "commit",
      () => this.session.commit(),
      (commit) => ({ status: "accepted", commit }),
    );
  }

  async rollback(): Promise<void> {
    await this.#send("rollback", () => this.session.rollback()).catch(() => {});
  }

  /** Sends one statement at a time. After a failure, only the idle timeout ends the transaction. */
  #send<T>(
    method: Statement,
    apply: () => T | Promise<T>,
    describe: Message<T>["describe"] = () => ({ status: "accepted" }),
  ): Promise<T> {
    const result = this.#previousStatement.then(() => {
      if (this.#isBroken) throw new Error("Connection lost");
      return this.#network.send({
        request: this.#request,
        method,
        timeoutMs: SOCKET_TIMEOUT_MS,
        isStatement: true,
        apply,
        describe,
      });
    });
    this.#previousStatement = result.catch(() => {
      this.#isBroken = true;
    });
    return result;
  }
}
