import { POSTGRES_JS_3 } from "../../stores/drivers/list.ts";
import { THIS_RUNTIME } from "../../support/runtime.ts";
import { RUNTIME_DRIVER } from "./drivers.ts";
import { describeAtomically } from "./suite.ts";

describeAtomically(RUNTIME_DRIVER);
if (THIS_RUNTIME === "bun") describeAtomically(POSTGRES_JS_3);
