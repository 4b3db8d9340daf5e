// Adapters identify a client by its members, so they import no driver and work with bundlers and
// subclasses.

/** For each adapter, the sets of members that identify its client. The first match is used. */
const SHAPES = {
  fromIoRedis: [["call", "callBuffer"]],
  fromDenoRedis: [["sendCommand", "pipeline", "tx"]],
  fromNodeRedis: [["sendCommand", "isOpen"]],
  fromBunRedis: [["send", "hget"]],
  fromBunSql: [["unsafe", "transaction"]],
  fromPostgresJs: [["unsafe", "typed"]],
  fromDenoPostgres: [["queryObject"], ["connect", "initialized"]],
  fromMysql2: [["getConnection", "releaseConnection"]],
  fromPg: [["query", "connect"]],
};

/** No adapter accepts a single connection: the store's transactions would mix with the application's. */
const MYSQL2_CONNECTION = ["execute", "beginTransaction", "changeUser"];

type Adapter = keyof typeof SHAPES;

function hasMembers(client: unknown, members: string[]): boolean {
  return Object(client) === client && members.every((member) => member in (client as object));
}

function findAdapter(client: unknown): Adapter | undefined {
  if (hasMembers(client, MYSQL2_CONNECTION)) return undefined;
  return (Object.keys(SHAPES) as Adapter[]).find((name) =>
    SHAPES[name].some((members) => hasMembers(client, members))
  );
}

function getAdvice(client: unknown, fallback: string): string {
  if (client instanceof Promise) return "this is a promise; await it first";
  if (typeof client === "string") return "for a URL, use openStore(url)";
  if (hasMembers(client, MYSQL2_CONNECTION)) return "for MySQL, use fromMysql2(pool) with a pool";
  const adapter = findAdapter(client);
  return adapter ? `use ${adapter}(client) for this client` : fallback;
}

/** Throws unless `adapter` accepts `client`. The error names the adapter that does. */
export function checkClient(adapter: Adapter, client: unknown, expected: string): void {
  if (findAdapter(client) === adapter) return;
  throw new TypeError(`${adapter} takes ${expected}: ${getAdvice(client, "this is not one")}`);
}

/** Throws unless `value` is an adapter's function. Some clients are functions too. */
export function checkAdapterFunction(callee: string, value: unknown, example: Adapter): void {
  if (typeof value === "function" && !findAdapter(value)) return;
  const hint = getAdvice(value, `for example ${example}(client)`);
  throw new TypeError(`${callee} takes the function that an adapter returns: ${hint}`);
}

/** As `checkAdapterFunction`, for a store whose adapters return a pool. */
export function checkAdapterPool(callee: string, value: unknown, example: Adapter): void {
  if (hasMembers(value, ["database", "connections"])) return;
  const hint = getAdvice(value, `for example ${example}(pool)`);
  throw new TypeError(`${callee} takes the pool that an adapter returns: ${hint}`);
}
