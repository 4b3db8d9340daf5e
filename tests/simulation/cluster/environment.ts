import { idOf } from "../../../formats/identity.ts";
import type { Clock } from "../../../internal/clock.ts";
import type { Operation } from "../../../protocol/operation.ts";
import type { Store } from "../../../stores/types.ts";
import type { History, Request } from "../history.ts";
import type { VirtualTime } from "../virtual_time.ts";
import type { Database } from "./database.ts";

/** What all servers and clients of one simulation share. */
export interface Environment {
  time: VirtualTime;
  database: Database;
  /** `database` as the servers call it, with the mutation if there is one. */
  store: Store;
  history: History;
  requestsByOwnerToken: Map<string, Request>;
  /** Replaces the handler that runs the scenario's program. */
  handle?(
    server: { clock: Clock },
    request: Request,
    operation: Operation<string>,
  ): Promise<string>;
}

/** Both scopes use the same key. */
export const KEY = "one key";

export const IDS_BY_SCOPE = {
  ada: await idOf({ scope: "ada", name: "pay", key: KEY }),
  bob: await idOf({ scope: "bob", name: "pay", key: KEY }),
};
