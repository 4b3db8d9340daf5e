// A consumer of a queue that delivers at least once. Each receipt is sent once.
//
//   deno run examples/queue.ts      (or: bun examples/queue.ts)

import { setTimeout as sleep } from "node:timers/promises";
import { IdempotencyError, MemoryStore } from "@oncekey/idempotency";
import { once } from "@oncekey/idempotency/once";

interface Message {
  id: string;
  to: string;
}

const sendReceipt = once(async ({ attempt }, { to }: Message) => {
  await sleep(20);
  // A throw frees the key, so the redelivery runs.
  if (to.startsWith("bob") && attempt === 1) throw new Error("The mail server is busy");
  console.log(`Sent a receipt to ${to} on attempt ${attempt}`);
  return { sentAt: new Date() };
}, { store: new MemoryStore(), name: "send-receipt", key: (message) => message.id });

/** Resolves with whether to acknowledge the message. */
async function consumeMessage(message: Message): Promise<boolean> {
  try {
    const { sentAt } = await sendReceipt(message);
    console.log(`${message.id}: acknowledged, sent at ${sentAt.toISOString()}`);
    return true;
  } catch (error) {
    // Never acknowledge a duplicate that is `in_progress`: the running one may still fail.
    const reason = error instanceof IdempotencyError ? error.code : error;
    console.log(`${message.id}: left for redelivery (${reason})`);
    return false;
  }
}

// The queue: it delivers m1 twice at once, and every message until it is acknowledged.
const ada = { id: "m1", to: "ada@example.com" };
const bob = { id: "m2", to: "bob@example.com" };
await Promise.all([ada, ada, bob].map(async (message) => {
  while (!await consumeMessage(message)) await sleep(100);
}));
