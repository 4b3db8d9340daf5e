// Runs a `once` function for each of the sample values, and prints which ran and which were returned unequal.

import process from "node:process";
import { isDeepStrictEqual } from "node:util";
import { once } from "../../middleware/once.ts";
import { openStore } from "../../stores/open.ts";
import { VALUES } from "./values.ts";

const { url, options } = JSON.parse(process.argv[2]);
await using store = await openStore(url, options);
let runs = 0;
function loadValue(_, name) {
  runs++;
  return VALUES[name];
}
const get = once(loadValue, {
  store,
  name: "values",
  key: (name) => name,
});
const unequal = [];
for (const name in VALUES) {
  if (!isDeepStrictEqual(await get(name), VALUES[name])) unequal.push(name);
}
console.log(JSON.stringify({ runs, unequal }));
