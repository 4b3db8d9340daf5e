// The child process of exchange.ts. It prints the datasets with the records that it has added.

import process from "node:process";
import { extendAndVerify } from "./exchange.ts";
import { POSTGRES_DRIVERS, REDIS_DRIVERS } from "./list.ts";

const datasets = JSON.parse(process.argv[2]);
const drivers = { redis: REDIS_DRIVERS, postgres: POSTGRES_DRIVERS };
for (const dataset of datasets) await extendAndVerify(dataset, drivers);
console.log(JSON.stringify(datasets));
