import assert from "node:assert/strict";
import { test } from "node:test";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { Hono as Hono4 } from "hono-4";
import { cors as cors4 } from "hono-4/cors";
import "./comparison/hono_test.ts";
import "./hono_race_test.ts";
import "./hono_routes_deno_test.ts";
import "./hono_test.ts";

test('"hono" resolves to version 4', () => {
  assert.ok(Hono === Hono4 && cors === cors4);
});
