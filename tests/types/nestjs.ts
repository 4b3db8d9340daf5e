// Checked, never run: the interceptor fits NestJS's types without a cast.

import { type INestApplication, type NestInterceptor, UseInterceptors } from "@nestjs/common";
import type { Request } from "express";
import type { FastifyRequest } from "fastify";
import { idempotency } from "../../middleware/nestjs.ts";
import { MemoryStore } from "../../mod.ts";

declare const app: INestApplication;
const store = new MemoryStore();

const interceptor: NestInterceptor = idempotency({ store, scope: (request) => request.user.id });
UseInterceptors(interceptor, idempotency({ store, scope: (request: Request) => request.ip }));
app.useGlobalInterceptors(idempotency({ store, scope: (request: FastifyRequest) => request.ip }));
// @ts-expect-error: `scope` is required.
idempotency({ store });
