// NestJS: a guard authenticates, then the interceptor protects.
//
//   npx tsc -p examples/nestjs && node .cache/nestjs/main.js
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import "reflect-metadata";
import process from "node:process";
import {
  Body,
  type CanActivate,
  Controller,
  type ExecutionContext,
  Module,
  Post,
  Req,
  UnauthorizedException,
  UseGuards,
} from "@nestjs/common";
import { APP_INTERCEPTOR, NestFactory } from "@nestjs/core";
import { MemoryStore, operationOf } from "@oncekey/idempotency";
import { idempotency } from "@oncekey/idempotency/nestjs";
import type { Request } from "express";

type UserRequest = Request & { user?: string };

/** A stub of the application's authentication. */
const USERS = new Map([["Bearer alice-token", "alice"], ["Bearer bob-token", "bob"]]);

class AuthGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<UserRequest>();
    request.user = USERS.get(request.headers.authorization ?? "");
    if (!request.user) throw new UnauthorizedException();
    return true;
  }
}

@Controller("orders")
@UseGuards(AuthGuard)
class OrdersController {
  @Post()
  create(@Body("item") item: string, @Req() request: Request): object {
    const { attempt } = operationOf(request)!;
    return { id: crypto.randomUUID(), item, attempt };
  }
}

@Module({
  controllers: [OrdersController],
  providers: [{
    provide: APP_INTERCEPTOR,
    useFactory: () =>
      idempotency({ store: new MemoryStore(), scope: (request: UserRequest) => request.user }),
  }],
})
class AppModule {}

const app = await NestFactory.create(AppModule, { logger: ["error", "warn"] });
await app.listen(Number(process.env.PORT ?? 8000), "127.0.0.1");
console.log(`Listening on ${await app.getUrl()}/`);
