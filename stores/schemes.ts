// The stores that a URL can name. `openStore` and the CLI both connect through this module.

import { checkNoOthers } from "../internal/validation.ts";
import type { Backend, ConnectOptions, Scheme } from "./backend.ts";
import { checkCaCertificate } from "./connect_options.ts";
import { memory } from "./memory/scheme.ts";
import { mysql } from "./mysql/scheme.ts";
import { postgres } from "./postgres/scheme.ts";
import { redis } from "./redis/scheme.ts";
import { sqlite } from "./sqlite/scheme.ts";

export const SCHEMES: readonly Scheme[] = [memory, sqlite, redis, postgres, mysql];

const URL_FORMATS = SCHEMES.flatMap(({ urlFormats }) => urlFormats);
const URL_FORMAT_LIST = `${URL_FORMATS.slice(0, -1).join(", ")} or ${URL_FORMATS.at(-1)}`;

/** No error quotes `url`, which may contain a password. */
export function findScheme(url: string | undefined): Scheme {
  if (typeof url !== "string" || !url.trim()) {
    throw new TypeError(`The store URL is blank. Use ${URL_FORMAT_LIST}`);
  }
  const protocol = /^[a-z]+:/.exec(url.trim().toLowerCase())?.[0];
  const scheme = protocol &&
    SCHEMES.find(({ urlFormats }) => urlFormats.some((format) => format.startsWith(protocol)));
  if (!scheme) throw new TypeError(`The store URL must start with ${URL_FORMAT_LIST}`);
  return scheme;
}

/** Accepts the options of every store, so that the same `options` work with any URL. */
export async function connect(url: string | undefined, options: ConnectOptions): Promise<Backend> {
  const scheme = findScheme(url);
  const unknownOptions = Object.entries(options).filter(([name]) => !isOption(name));
  checkNoOthers(Object.fromEntries(unknownOptions));
  if (options.ca !== undefined) checkCaCertificate('"ca"', options.ca);
  return await scheme.connect(url!.trim(), options);
}

function isOption(name: string): boolean {
  return name === "ca" || SCHEMES.some(({ options }) => Object.hasOwn(options, name));
}
