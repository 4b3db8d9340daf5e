// OpenTelemetry metrics and spans from `onEvent`, and a span around each step from `wrapStep`.
//
//   deno run examples/telemetry.ts      (or: bun examples/telemetry.ts)

import {
  type IdempotencyEvent,
  MemoryStore,
  operationOf,
  withIdempotency,
  type WrapStep,
} from "@oncekey/idempotency";
import { context, type Meter, SpanStatusCode, type Tracer } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import {
  InMemorySpanExporter,
  SimpleSpanProcessor,
  TracerProvider,
} from "@opentelemetry/sdk-trace";

/** The outcomes with which a request's store calls end. */
const FINAL_OUTCOMES = ["recorded", "released", "suspended", "replayed", "refused"];
const FAILURE_OUTCOMES = ["store_failed", "lease_lost", "timed_out"];

function createObserver(meter: Meter, tracer: Tracer): (event: IdempotencyEvent) => void {
  const events = meter.createCounter("idempotency.events");
  const storeTime = meter.createHistogram("idempotency.store.duration", { unit: "ms" });
  return (event) => {
    const { outcome, code, result, step, id, attempt, labels, storeMs, error } = event;
    // The id and labels are not metric attributes, because each value would create a time series.
    events.add(1, { outcome, ...code && { code }, ...result && { result }, rerun: attempt > 1 });
    // `storeMs` is a request's running total, so it is taken from the request's last event alone.
    if (id && FINAL_OUTCOMES.includes(outcome)) storeTime.record(storeMs);
    // `onEvent` replaces the default log.
    if (event.unvisitedSteps) console.error(`Record ${id} skipped steps:`, event.unvisitedSteps);
    // A step that runs gets its span from `wrapStep`.
    if (outcome === "step") return;

    // Even a late event runs in its request's async context, so the span gets the right parent.
    const attributes = { id, attempt, code, result, step: step?.name, storeMs, ...labels };
    const span = tracer.startSpan(`idempotency ${outcome}`, { attributes });
    if (FAILURE_OUTCOMES.includes(outcome) || result === "unknown") {
      span.setStatus({ code: SpanStatusCode.ERROR, message: error?.message });
      console.error(`Record ${id}: ${outcome}`, error?.message ?? step?.error ?? result ?? "");
    }
    span.end();
  };
}

/** The span is active during the work, so it is the parent of the work's queries and requests. */
function createStepTracer(tracer: Tracer): WrapStep {
  return ({ name, id, attempt }, run) =>
    tracer.startActiveSpan(`step ${name}`, { attributes: { id, attempt } }, async (span) => {
      await run().catch((error) => {
        span.recordException(error);
        span.setStatus({ code: SpanStatusCode.ERROR });
      });
      span.end();
    });
}

/** An application exports to a collector. This example collects in memory, and prints at the end. */
class InMemoryReader extends MetricReader {
  protected async onForceFlush(): Promise<void> {}
  protected async onShutdown(): Promise<void> {}
}
const reader = new InMemoryReader();
const exporter = new InMemorySpanExporter();
const meter = new MeterProvider({ readers: [reader] }).getMeter("orders");
const tracing = new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] });
const tracer = tracing.getTracer("orders");
context.setGlobalContextManager(new AsyncLocalStorageContextManager());

const handler = withIdempotency(async (request) => {
  await operationOf(request)!.step("charge", () => tracer.startSpan("provider request").end());
  return new Response("Ordered", { status: 201 });
}, {
  store: new MemoryStore(),
  scope: () => "alice",
  labels: () => ({ tenant: "acme" }),
  onEvent: createObserver(meter, tracer),
  wrapStep: createStepTracer(tracer),
});

for (const [index, body] of ["book", "book", "book", "piano"].entries()) {
  const headers = { "Idempotency-Key": "order-1" };
  // A server's instrumentation creates this span.
  await tracer.startActiveSpan(`request ${index + 1}`, async (span) => {
    await handler(new Request("http://localhost/orders", { method: "POST", headers, body }));
    span.end();
  });
}

const { resourceMetrics } = await reader.collect();
for (const { descriptor, dataPoints } of resourceMetrics.scopeMetrics[0]!.metrics) {
  for (const { attributes, value } of dataPoints) {
    const amount = typeof value === "number" ? value : `count ${value.count}`;
    console.log(`${descriptor.name} ${JSON.stringify(attributes)} ${amount}`);
  }
}
await tracing.forceFlush();
const spans = exporter.getFinishedSpans();
for (const { name, parentSpanContext } of spans) {
  const parent = spans.find((span) => span.spanContext().spanId === parentSpanContext?.spanId);
  if (parent) console.log(`${parent.name} > ${name}`);
}
