// Validates the arguments of `operation.step`, and converts its overloads to one form.

import { isKey } from "../../formats/identity.ts";
import { checkChoice, checkNoOthers, checkType } from "../../internal/validation.ts";
import type { Transaction } from "../../stores/types.ts";
import type { OpenTransaction, Step, StepOptions } from "../operation.ts";

export type StepWork = (step: Step & { readonly tx?: unknown }) => unknown;

export interface StepCall extends Pick<StepOptions, "isTransient" | "errorClasses"> {
  readonly name: string;
  readonly work: StepWork;
  readonly isAtMostOnce: boolean;
  /** The transaction that the handler has opened, or the function with which the step opens one. */
  readonly transaction: Transaction | OpenTransaction<unknown> | undefined;
}

export function parseStepCall(name: string, second: unknown, third: unknown): StepCall {
  if (!isKey(name)) throw new TypeError("A step's name must be a string of 1 to 255 characters");
  if (typeof second === "function" && typeof third !== "function") {
    return parseOptions(name, second as StepWork, third ?? {});
  }
  if (typeof (second as Transaction)?.lock !== "function" || typeof third !== "function") {
    throw new TypeError(
      "step() takes a name and a function, or a name, store.within(…) and a function",
    );
  }
  const transaction = checkTransaction(second as Transaction);
  return { name, work: third as StepWork, isAtMostOnce: false, transaction };
}

export function checkTransaction(transaction: Transaction): Transaction {
  if (transaction?.lockForStep && transaction.checkpoint) return transaction;
  throw new TypeError(
    'A step needs a transaction with the methods "lockForStep" and "checkpoint", as store.within(…) ' +
      "returns",
  );
}

/** The start of an error message about a step. */
export function describeStep(name: string): string {
  return `Step ${JSON.stringify(name)}`;
}

export function createDuplicateStepError(name: string): TypeError {
  return new TypeError(`${describeStep(name)} is used twice. Give each step its own name`);
}

function parseOptions(
  name: string,
  work: StepWork,
  options: StepOptions & { transaction?: OpenTransaction<unknown> },
): StepCall {
  const { onAbandoned = "rerun", transaction, isTransient, errorClasses, ...others } = options;
  checkNoOthers(others);
  const isAtMostOnce = checkChoice("onAbandoned", onAbandoned, ["rerun", "refuse"]) === "refuse";
  if (isTransient !== undefined) checkType("isTransient", isTransient, "function");
  if (errorClasses !== undefined && !(Array.isArray(errorClasses) && errorClasses.every(isClass))) {
    throw new TypeError('"errorClasses" must be an array of classes');
  }
  if (transaction !== undefined) checkType("transaction", transaction, "function");
  if (transaction && isAtMostOnce) {
    throw new TypeError(
      'A step with "transaction" runs exactly once, so it takes no "onAbandoned"',
    );
  }
  return { name, work, isAtMostOnce, transaction, isTransient, errorClasses };
}

function isClass(value: unknown): boolean {
  return typeof value === "function" && typeof value.prototype === "object";
}
