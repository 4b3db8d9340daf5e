// The exchange for Express, and for NestJS on its Express adapter.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Head } from "../../formats/result.ts";
import type { Settings } from "../../http/options.ts";
import type { Body } from "../../http/response_recorder.ts";
import { isPlaceholderBody, observeHead } from "../runtime/express.ts";
import { captureLateWrites } from "../runtime/node_late_writes.ts";
import { type Continuation, NodeExchange } from "./exchange.ts";
import { getHead, setHead } from "./response.ts";

interface ExpressRequest {
  originalUrl: string;
  body?: unknown;
  /** Set by connect-timeout, which leaves the status to the application's error handler. */
  timedout?: boolean;
}

export class ExpressExchange<Req extends ExpressRequest> extends NodeExchange<Req> {
  /** The head as the handler left it, saved when code in another async context begins to change it. */
  #handlerHead: Head | undefined;

  constructor(settings: Settings<Req>, req: Req, res: ServerResponse, next: Continuation) {
    super(settings, req, req as unknown as IncomingMessage, res, res, next);
  }

  protected override startHandler(): void {
    observeHead(this.response, (status) => this.#detectTimeout(status));
    super.startHandler();
  }

  protected getParsedBody(): unknown {
    return isPlaceholderBody(this.request) ? undefined : this.request.body;
  }

  protected sendBody(body: Body): void {
    this.response.end(body ?? undefined);
  }

  protected captureLateResponse(handlerHead: Head): void {
    const { response } = this;
    captureLateWrites(response, handlerHead, {
      isTimeout: () => this.monitor!.isTimeout(response.statusCode),
      onTimeoutEnd: () => {
        setHead(response, this.#handlerHead ?? handlerHead);
        this.monitor!.limitWaitForResponse();
      },
      onEnd: (head, body) => this.reportLateResponse(head, body),
      onStream: () => this.reportHandlerEnd(),
    });
    // `captureLateWrites` has replaced the observed `setHeader`.
    observeHead(response, (status) => this.#detectTimeout(status));
    this.#handlerHead = undefined;
  }

  /** Called before a header is set, and before the status changes to `status`. */
  #detectTimeout(status: number | undefined): void {
    const monitor = this.monitor!;
    if (!monitor.isForeignContext) {
      this.#handlerHead = undefined;
      return;
    }
    this.#handlerHead ??= getHead(this.response);
    if (status === undefined || this.response.headersSent) return;
    if (this.request.timedout) return this.reportTimeout(this.#handlerHead);
    if (this.isTimedOut || !monitor.isTimeout(status)) return;
    this.reportTimeout(this.#handlerHead);
    monitor.limitWaitForResponse();
  }
}
