// An interceptor receives only the observable of the next one, so a later timeout interceptor hides
// whether the handler is still running. NestJS calls a controller's method through its `apply`, which
// this overrides. Fallback: the `HandlerCall` stays empty, and a later timeout ends the attempt at once.

import { currentCall } from "../node/handler_monitor.ts";

/** Makes each call of `method` report its promise in the current `HandlerCall`, if there is one. */
export function instrumentHandler(method: { apply?: unknown }): void {
  if (method.apply === applyAndObserve) return;
  Object.defineProperty(method, "apply", { configurable: true, value: applyAndObserve });
}

function applyAndObserve(this: () => unknown, controller: unknown, args: unknown[] = []): unknown {
  const call = currentCall.getStore();
  const result = Reflect.apply(this, controller, args);
  if (call && !call.pending && result instanceof Promise) {
    const onSettled = (error: unknown): void => {
      call.pending = undefined;
      call.error = error;
    };
    call.pending = result.then(() => onSettled(undefined), onSettled);
  }
  return result;
}
