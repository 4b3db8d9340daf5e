// No API shows what has called the current callback, so this reads a stack trace. In Deno, Bun and Node,
// the private function `addChunk` emits a stream's "data" event. Fallback: `isInDataEvent` returns false.

const DATA_EVENT_FRAME = /^ +at addChunk \(.*internal[:/]streams\/readable/m;

/** Whether the caller runs synchronously in a "data" listener, as a database driver's callback does. */
export function isInDataEvent(): boolean {
  const limit = Reflect.get(Error, "stackTraceLimit");
  // The default of 10 frames would end within the framework.
  Reflect.set(Error, "stackTraceLimit", Infinity);
  const { stack } = new Error();
  Reflect.set(Error, "stackTraceLimit", limit);
  return DATA_EVENT_FRAME.test(String(stack));
}
