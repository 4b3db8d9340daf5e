import { JSR_POSTGRES_DRIVERS } from "./list.ts";

// Through a variable, since this directory is type-checked and the shared suite has no types.
const suite = "../protocol/atomically/suite.ts";
JSR_POSTGRES_DRIVERS.forEach((await import(suite)).describeAtomically);
