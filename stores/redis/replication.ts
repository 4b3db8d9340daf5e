// The `minReplicas` option. WAIT covers only the earlier writes of the connection that it is sent on.

import { SingleFlight } from "../../internal/single_flight.ts";
import { StoreError } from "../errors.ts";
import type { RedisCommand } from "./adapters.ts";

/** What the library knows about its own command functions. Any other is assumed to use one connection. */
export interface RoutedCommand extends RedisCommand {
  /** Set by the adapter of a client that may send two commands for one key on different connections. */
  readonly isPooled?: boolean;
  /** Set if it does not route by anything but the key. An application's function may, and gets one key. */
  readonly allowsManyKeys?: boolean;
  /** Returns a function that sends on the connection which carried the latest command for `key`. */
  readonly getConnection?: (key: string) => RedisCommand;
}

/** WAIT blocks its connection, replays included, so this is well under the default `storeTimeoutMs`. */
const WAIT_TIMEOUT_MS = 500;

export class ReplicaWaiter {
  readonly #command: RoutedCommand;
  readonly #minReplicas: number;
  /** A WAIT for each write would block the connection for the sum of their timeouts. */
  readonly #waits = new SingleFlight<RedisCommand, unknown>();

  constructor(command: RoutedCommand, minReplicas: number) {
    if (command.isPooled) {
      throw new TypeError(
        '"minReplicas" needs WAIT on the connection of each write, which a pool or cluster client ' +
          "cannot guarantee. Use a single client, or openStore(url)",
      );
    }
    this.#command = command;
    this.#minReplicas = minReplicas;
  }

  /** Rejects unless `minReplicas` replicas acknowledge the write to `key` that has just resolved. */
  async waitForReplicas(key: string): Promise<void> {
    const connection = this.#command.getConnection?.(key) ?? this.#command;
    const args = [String(this.#minReplicas), String(WAIT_TIMEOUT_MS)];
    const replicaCount = Number(
      await this.#waits.run(connection, () => connection("WAIT", args, key)),
    );
    if (replicaCount >= this.#minReplicas) return;
    throw new StoreError(
      "unavailable",
      `${replicaCount} of ${this.#minReplicas} replicas (minReplicas) acknowledged the write ` +
        `within ${WAIT_TIMEOUT_MS} ms`,
    );
  }
}
