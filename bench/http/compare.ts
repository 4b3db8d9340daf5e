// One comparison: deno run -A bench/http/compare.ts [OPTION…]. bench/README.md lists the options.

import { parseArgs } from "node:util";
import { DEFAULT_COMPARISON, formatResult, getUnit, runComparison } from "./comparison.ts";
import { ORDER_FACTORIES } from "./orders.ts";

const TARGET_PATTERN = /^(bare|rival|oncekey(\+(sync|encryption|labels|steps))*)$/;
const BODY_NAMES = Object.keys(ORDER_FACTORIES) as (keyof typeof ORDER_FACTORIES)[];

const { values } = parseArgs({
  options: {
    runtime: { type: "string", default: DEFAULT_COMPARISON.runtime },
    entry: { type: "string" },
    store: { type: "string", default: DEFAULT_COMPARISON.store },
    target: { type: "string", default: DEFAULT_COMPARISON.target },
    baseline: { type: "string", default: DEFAULT_COMPARISON.baseline },
    body: { type: "string", default: DEFAULT_COMPARISON.body },
    workload: { type: "string" },
    connections: { type: "string", default: String(DEFAULT_COMPARISON.connections) },
    rounds: { type: "string", default: String(DEFAULT_COMPARISON.roundCount) },
    profile: { type: "string" },
  },
});

/** Returns the choice that the option `name` selects, ignoring case. The default is the first. */
function parseChoice<Choice extends string>(name: keyof typeof values, choices: Choice[]): Choice {
  const value = values[name] ?? choices[0]!;
  const choice = choices.find((choice) => choice.toLowerCase() === value.toLowerCase());
  if (choice) return choice;
  throw new RangeError(`--${name} must be one of ${choices.join(", ")}, but is "${value}"`);
}

function parseMatch(name: keyof typeof values, pattern: RegExp): string {
  if (pattern.test(values[name]!)) return values[name]!;
  throw new RangeError(`--${name} must match ${pattern}, but is "${values[name]}"`);
}

const runtime = parseChoice("runtime", ["Deno", "Bun", "Node"]);
const entryPoints = runtime === "Node"
  ? ["express", "fastify"]
  : ["fetch", "once", "hono", "elysia"];
const comparison = {
  runtime,
  entryPoint: parseChoice("entry", entryPoints),
  store: parseChoice("store", ["redis", "postgres"]),
  target: parseMatch("target", TARGET_PATTERN),
  baseline: parseMatch("baseline", TARGET_PATTERN),
  body: parseChoice("body", BODY_NAMES),
  connections: Number(parseMatch("connections", /^[1-9]\d*$/)),
  roundCount: Number(parseMatch("rounds", /^[1-9]\d*$/)),
  workloads: values.workload
    ? [parseChoice("workload", ["first", "replay"])]
    : DEFAULT_COMPARISON.workloads,
  profileDirectory: values.profile,
};
const { entryPoint, store, target, baseline, body } = comparison;
const isFramework = entryPoint !== "fetch" && entryPoint !== "once";
if (store === "postgres" && isFramework && [target, baseline].includes("rival")) {
  throw new RangeError(`--entry=${entryPoint} has no rival on --store=postgres`);
}
if (entryPoint === "once" && `${target}${baseline}`.includes("+steps")) {
  throw new RangeError("--entry=once does not take +steps: use deno task bench:steps");
}

console.log(`${target} against ${baseline}: ${runtime}, ${entryPoint}, ${store}, ${body} bodies`);
for (const result of await runComparison(comparison)) {
  const [ratio, measuredValues] = formatResult(result);
  console.log(`${result.workload.padEnd(6)} ${ratio}, ${measuredValues} ${getUnit(store)}`);
}
