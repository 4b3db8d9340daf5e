// Run as a child process: posts to the URL in its argument, and prints the status or the error's name.

import process from "node:process";
import { idempotentFetch } from "../../client/mod.ts";

const init = { method: "POST", body: "Zoë" };
const result = await idempotentFetch(process.argv[2], init).catch((error) => error);
console.log(String(result.status ?? result.name));
