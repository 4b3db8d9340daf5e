// Checked, never run: the types of what steps and `once` return, and of the `transaction` option.

import type { Buffer } from "node:buffer";
import type postgres from "postgres";
import { once } from "../../middleware/once.ts";
import { MemoryStore, type OpenTransaction, type Operation, type StoredValue } from "../../mod.ts";
import { fromPostgresJs, type PostgresStore } from "../../stores/postgres/mod.ts";
import { TestStore } from "../../testing/mod.ts";

type IsEqual<A, B> = (<T>() => T extends A ? 1 : 2) extends (<T>() => T extends B ? 1 : 2) ? true
  : false;
type Assert<T extends true> = T;
type IsStoredAs<T, Expected> = IsEqual<StoredValue<T>, Expected>;

declare class Decimal {
  plus(other: Decimal): Decimal;
  toJSON(): string;
}
declare class Account {
  id: number;
  close(): void;
}
type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
// deno-lint-ignore no-explicit-any
type Untyped = any;

export type Conversions = [
  Assert<IsStoredAs<Buffer, Buffer>>,
  Assert<IsStoredAs<Date | undefined, Date | undefined>>,
  Assert<IsStoredAs<void, void>>,
  Assert<IsStoredAs<unknown, unknown>>,
  Assert<IsStoredAs<{ body: Untyped }, { body: Untyped }>>,
  Assert<IsStoredAs<{ price?: Decimal }, { price?: string }>>,
  Assert<IsStoredAs<Account, { id: number }>>,
  Assert<IsStoredAs<[Decimal, 1], [string, 1]>>,
  Assert<IsStoredAs<Map<string, Set<Decimal>>, Map<string, Set<string>>>>,
  Assert<IsStoredAs<postgres.RowList<{ id: number }[]>, { id: number }[]>>,
  Assert<IsStoredAs<Response, never>>,
  Assert<StoredValue<Json> extends Json ? true : false>,
];

export async function checkOut(
  { step }: Operation,
  sql: postgres.Sql,
  store: Pick<PostgresStore, "within">,
): Promise<number> {
  const account = await step("account", () => Promise.resolve(new Account()), {
    isTransient: (error) => error instanceof TypeError,
    errorClasses: [RangeError],
  });
  // @ts-expect-error: a stored instance has no methods.
  account.close();

  const transaction: OpenTransaction<postgres.TransactionSql> = (run) =>
    sql.begin((tx) => run(store.within(fromPostgresJs(tx)), tx));
  const rows = await step("order", ({ tx }) => tx<{ id: number }[]>`select 1`, { transaction });
  // @ts-expect-error: only a step that opens a transaction has `tx`.
  await step("plain", ({ tx }) => tx);
  // @ts-expect-error: a transactional step is never abandoned.
  await step("both", () => 1, { transaction, onAbandoned: "refuse" });
  return account.id + rows[0]!.id;
}

export const testStore: Pick<PostgresStore, "within"> = new TestStore();

const options = { store: new MemoryStore(), name: "open", key: () => "k" };
const opened = await once(() => new Account(), options)();
export const id: number = opened.id;
// @ts-expect-error: a duplicate gets no methods.
opened.close();
