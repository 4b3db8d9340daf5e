// NestJS 11 and 12 on both adapters, on a real socket. Decorators are applied as functions, since
// no runtime under test compiles them as NestJS needs.

import { createRequire } from "node:module";
import { join } from "node:path";
import "reflect-metadata";
import * as common from "@nestjs/common";
import * as core from "@nestjs/core";
import { ExpressAdapter } from "@nestjs/platform-express";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import * as rxjs from "rxjs";
import { installPackages } from "../../support/npm.ts";

const NEST_11_VERSION = "11.2.12";

/** An npm alias cannot provide NestJS 11, as its packages find each other by their real names. */
async function loadNest11() {
  const names = ["common", "core", "platform-express", "platform-fastify"];
  const directory = await installPackages(`nestjs-${NEST_11_VERSION}`, [
    ...names.map((name) => `@nestjs/${name}@${NEST_11_VERSION}`),
    "reflect-metadata@0.2.2",
    "rxjs@7.8.2",
  ]);
  const require = createRequire(join(directory, "package.json"));
  return Object.assign(
    { rxjs: require("rxjs") },
    ...names.map((name) => require(`@nestjs/${name}`)),
  );
}

export const NEST_VERSIONS = {
  "NestJS 11": await loadNest11(),
  "NestJS 12": { rxjs, ...common, ...core, ExpressAdapter, FastifyAdapter },
};

/**
 * Serves `handler(request, response)` as POST /orders. `decorators` are applied to the method.
 * With `sendsResponse`, the handler sends the response itself, as with `@Res()`.
 */
export async function serveNest(nest, adapter, route) {
  const { handler, decorators = [], sendsResponse = false, configureModule, configureApp } = route;
  class OrdersController {
    create(request, response) {
      return handler(request, response);
    }
  }
  const { prototype } = OrdersController;
  nest.Req()(prototype, "create", 0);
  nest.Res({ passthrough: !sendsResponse })(prototype, "create", 1);
  const descriptor = Object.getOwnPropertyDescriptor(prototype, "create");
  for (const decorate of [nest.Post(), ...decorators]) decorate(prototype, "create", descriptor);
  nest.Controller("orders")(OrdersController);

  class AppModule {
    configure(consumer) {
      configureModule?.(consumer, OrdersController);
    }
  }
  nest.Module({ controllers: [OrdersController] })(AppModule);

  const loggedErrors = [];
  const logger = { log() {}, warn() {}, error: (error) => loggedErrors.push(error) };
  const app = await nest.NestFactory.create(AppModule, adapter, { logger, abortOnError: false });
  await configureApp?.(app);
  await app.listen(0, "127.0.0.1");
  const server = app.getHttpServer();
  const { port } = server.address();
  return {
    url: `http://127.0.0.1:${port}`,
    port,
    loggedErrors,
    [Symbol.dispose]() {
      server.close();
      server.closeAllConnections();
    },
  };
}
