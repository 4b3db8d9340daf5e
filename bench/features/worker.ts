// Runs one suite on this runtime, and prints its measurements as JSON.

import process from "node:process";
import { measureWorkload } from "../measure.ts";
import { listEncryptionWorkloads } from "./encryption.ts";
import { listLatencyWorkloads } from "./latency.ts";

const listWorkloads = process.argv[2] === "encryption"
  ? listEncryptionWorkloads
  : listLatencyWorkloads;
const measurements = [];
for await (const workload of listWorkloads()) measurements.push(...await measureWorkload(workload));
console.log(JSON.stringify(measurements));
process.exit();
