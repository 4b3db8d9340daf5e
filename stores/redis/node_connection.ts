import { clearInterval, setInterval } from "node:timers";
import { addCaAdvice } from "../connect_options.ts";
import type { RedisCommand } from "./adapters.ts";
import { connectDriver, type NodeOptions, type Send } from "./drivers.ts";

/** A connection can fail without an error, so it is closed if no pending command gets a reply in time. */
const REPLY_TIMEOUT_SECONDS = 5;
/** For this long after a failed connection attempt, commands fail with its error. */
const RECONNECT_DELAY_MS = 100;

/** One connection to one Redis server. It never reconnects: once it is closed, it is replaced. */
export class NodeConnection {
  readonly #abortController = new AbortController();
  readonly #connected: Promise<void>;
  #send!: Send;
  readonly #timeoutTimer = setInterval(() => this.#checkTimeout(), 1000);
  #pendingCount = 0;
  #secondsWithoutReply = 0;
  #reconnectAt = Infinity;
  #isConnected = false;

  constructor(options: NodeOptions) {
    const { signal } = this.#abortController;
    const onError = (error: Error): void => this.close(error);
    this.#connected = new Promise<Send>((resolve, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      connectDriver(options, signal, onError).then(resolve, onError);
    }).then((send) => {
      this.#send = send;
      this.#isConnected = !signal.aborted;
    });
  }

  get isConnected(): boolean {
    return this.#isConnected;
  }

  get needsReconnect(): boolean {
    return !this.#isConnected && performance.now() >= this.#reconnectAt;
  }

  /** Sends a command on this connection, regardless of its key. */
  readonly command: RedisCommand = (name, args) => this.send([name, ...args], false);

  /** Sends a command. With `isAsking`, it may access a slot that this server is still importing. */
  async send(command: string[], isAsking: boolean): Promise<unknown> {
    this.#pendingCount++;
    try {
      if (!this.#isConnected) await this.#connected;
      // If ASKING fails, so does the command that follows it.
      if (isAsking) this.#send(["ASKING"]).catch(() => {});
      return await this.#send(command);
    } catch (error) {
      throw this.#abortController.signal.reason ?? error;
    } finally {
      this.#pendingCount--;
      this.#secondsWithoutReply = 0;
    }
  }

  /** Destroys the socket, and rejects the pending commands with `reason`. */
  close(reason: Error): void {
    if (this.#abortController.signal.aborted) return;
    this.#reconnectAt = performance.now() + (this.#isConnected ? 0 : RECONNECT_DELAY_MS);
    this.#isConnected = false;
    clearInterval(this.#timeoutTimer);
    // A server that does not know AUTH quotes the password in its error.
    reason.message = reason.message.replace(/, with args beginning with.*/s, "");
    this.#abortController.abort(addCaAdvice(reason));
  }

  /** Counts timer ticks instead of elapsed time, so that a pause of this process causes no timeout. */
  #checkTimeout(): void {
    if (this.#pendingCount === 0) return;
    this.#secondsWithoutReply++;
    if (this.#secondsWithoutReply < REPLY_TIMEOUT_SECONDS) return;
    this.close(new Error(`Redis timed out: no reply within ${REPLY_TIMEOUT_SECONDS} seconds`));
  }
}
