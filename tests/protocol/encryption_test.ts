// Encryption keys, their rotation, and tampered ciphertexts.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import * as fc from "fast-check";
import { Keyring } from "../../formats/encryption.ts";
import { deserializeResult, serializeResult } from "../../formats/result.ts";
import { drain, MemoryStore, withIdempotency } from "../../mod.ts";
import { TestStore } from "../../testing/mod.ts";
import { assertProblem, readText, REPLAYED, scope, startTestServer } from "../support/http.ts";
import { assertStatus, createJob, rejectAsDown, respondWithSecret, SECRET } from "./fixtures.ts";

const OLD_KEY = randomBytes(32).toString("base64");
const NEW_KEY = randomBytes(32).toString("base64");

function encryptWith(...keys) {
  return { encryption: { keys } };
}

const ROTATION_STAGES = {
  "no keys": {},
  "[old]": encryptWith(OLD_KEY),
  "[old, new]": encryptWith(OLD_KEY, NEW_KEY),
  "[new, old]": encryptWith(NEW_KEY, OLD_KEY),
  "[new]": encryptWith(NEW_KEY),
};
const COMPATIBLE_STAGES = [
  { writer: "no keys", reader: "[old]" },
  { writer: "[old]", reader: "[old, new]" },
  { writer: "[old]", reader: "[new, old]" },
  { writer: "[old, new]", reader: "[old]" },
  { writer: "[old, new]", reader: "[new, old]" },
  { writer: "[new, old]", reader: "[old, new]" },
  { writer: "[new, old]", reader: "[new]" },
  { writer: "[new]", reader: "[new, old]" },
];

for (const { writer, reader } of COMPATIBLE_STAGES) {
  test(`a process with ${reader} replays and resumes the records of one with ${writer}`, async () => {
    const store = new MemoryStore();
    using first = startTestServer(respondWithSecret, { store, ...ROTATION_STAGES[writer] });
    using second = startTestServer(respondWithSecret, { store, ...ROTATION_STAGES[reader] });
    assert.equal(await readText(first.post()), await readText(second.post(), REPLAYED));
    await assertStatus(first.post({ key: "suspended" }), 599);
    assert.equal(await readText(second.post({ key: "suspended" })), SECRET);
  });
}

test("a process without keys does not resume an encrypted operation that has no value yet", async () => {
  const store = new MemoryStore();
  async function handler(_, { step, attempt }) {
    await step("charge", () => attempt === 1 ? rejectAsDown() : undefined);
    return new Response("paid");
  }
  using withKeys = startTestServer(handler, { store, ...encryptWith(OLD_KEY) });
  using withoutKeys = startTestServer(handler, { store });
  await assertStatus(withKeys.post(), 599);

  await assertProblem(withoutKeys.post(), 503, "store_unavailable");
  assert.equal(await readText(withKeys.post()), "paid");
  assert.equal(await readText(withKeys.post(), REPLAYED), "paid");
});

test("a process without keys does not run a key that an encrypting process has bound", async () => {
  const store = new TestStore();
  function createOrder({ attempt, atomically }) {
    const work = () => attempt === 1 ? rejectAsDown() : "ordered";
    return store.transaction((transaction) => atomically(transaction, work));
  }
  const callWithKeys = createJob(createOrder, { store, ...encryptWith(OLD_KEY) });
  const callWithoutKeys = createJob(createOrder, { store });
  await assert.rejects(callWithKeys(), /down/);

  await assert.rejects(callWithoutKeys(), { code: "store_unavailable" });
  await drain(store);
  assert.equal(await callWithKeys(), "ordered");
  assert.equal(await callWithKeys(), "ordered");
});

function changeOneCharacter(text) {
  const replacement = text.at(-20) === "A" ? "B" : "A";
  return text.slice(0, -20) + replacement + text.slice(-19);
}

/** By a record's field. Each function gets that field, and the same field of another user's record. */
const TAMPERINGS = {
  result: {
    "a changed character": changeOneCharacter,
    "a truncated ciphertext": (text) => text.slice(0, -4),
    "a changed tag": (text) => text.replace("2h", "2v"),
    "another record's ciphertext": (_, otherText) => otherText,
  },
  progress: {
    "a changed character": changeOneCharacter,
    "a changed ciphertext": (text) =>
      text.replace(/(?<="value","token",")[^"]+/, changeOneCharacter),
    "a renamed step": (text) => text.replaceAll('"token"', '"other"'),
    "another record's ciphertext": (_, otherText) => otherText,
  },
};

for (const [field, tamperings] of Object.entries(TAMPERINGS)) {
  for (const [description, tamper] of Object.entries(tamperings)) {
    test(`a record whose "${field}" has ${description} gets 503, and runs nothing`, async () => {
      using app = startTestServer(respondWithSecret, encryptWith(OLD_KEY));
      const [key, status] = field === "result" ? ["text", 200] : ["suspended", 599];
      await assertStatus(app.post({ key }), status);
      await assertStatus(app.post({ key, user: "bob" }), status);
      const [record, other] = await Promise.all(app.runs.map(({ id }) => app.store.inspect(id)));
      const changes = { [field]: tamper(record[field], other[field]) };
      assert.ok(await app.store.amend(app.runs[0].id, record, changes));

      await assertProblem(app.post({ key }), 503, "store_unavailable");
      assert.equal(app.runs.length, 2);
    });
  }
}

test("a key may be a CryptoKey, base64url, or base64 with a trailing line break", async () => {
  const bytes = Buffer.alloc(32, 0xfb);
  const usages = ["encrypt", "decrypt"];
  const cryptoKey = await crypto.subtle.importKey("raw", bytes, "AES-GCM", false, usages);
  using app = startTestServer(undefined, encryptWith(cryptoKey));
  const firstBody = await readText(app.post());
  for (const key of [bytes.toString("base64url"), `${bytes.toString("base64")}\r\n`]) {
    using other = startTestServer(undefined, { store: app.store, ...encryptWith(key) });
    assert.equal(await readText(other.post(), REPLAYED), firstBody);
  }
});

test("an invalid encryption option throws at startup, and its message contains no key", async () => {
  const generateKey = (length, usages) =>
    crypto.subtle.generateKey({ name: "AES-GCM", length }, false, usages);
  const hexKey = randomBytes(32).toString("hex");
  const shortKey = OLD_KEY.slice(4);
  const invalidKeys = [
    undefined,
    "",
    hexKey,
    shortKey,
    `${OLD_KEY},${NEW_KEY}`,
    randomBytes(32),
    await generateKey(128, ["encrypt", "decrypt"]),
    await generateKey(256, ["decrypt"]),
  ];
  const invalidOptions = [
    null,
    OLD_KEY,
    {},
    { keys: OLD_KEY },
    { keys: [] },
    ...invalidKeys.map((key) => ({ keys: [OLD_KEY, key] })),
  ];
  for (const encryption of invalidOptions) {
    assert.throws(
      () => withIdempotency(() => {}, { store: new MemoryStore(), scope, encryption }),
      ({ message }) =>
        message.includes('"encryption"') && !message.includes(shortKey) &&
        !message.includes(hexKey),
    );
  }
});

for (const length of [0, 1, 16, 17, 16 * 1024, 16 * 1024 + 1]) {
  test(`a string key and its non-extractable CryptoKey share ciphertexts of ${length} bytes`, async () => {
    const bytes = Buffer.from(OLD_KEY, "base64");
    const usages = ["encrypt", "decrypt"];
    const cryptoKey = await crypto.subtle.importKey("raw", bytes, "AES-GCM", false, usages);
    const keyrings = [OLD_KEY, cryptoKey].map((key) => new Keyring({ keys: [key] }));
    const plaintext = new Uint8Array(randomBytes(length));
    for (const [writer, reader] of [keyrings, keyrings.toReversed()]) {
      const ciphertext = await writer.encrypt(plaintext, "größe");
      assert.deepEqual(await reader.decrypt(ciphertext, "größe"), plaintext);
    }
  });
}

test("property: any body decrypts to itself, and has a new ciphertext each time", async () => {
  const keyring = new Keyring({ keys: [OLD_KEY] });
  const head = { status: 201, statusText: "", headers: [["x", "é\n"]] };
  const anyBody = fc.oneof(
    fc.constant(null),
    fc.uint8Array({ minLength: 1 }),
    fc.string({ minLength: 1 }),
  );
  const property = fc.asyncProperty(anyBody, async (body) => {
    const result = { kind: "response", head, body };
    const ciphertext = await serializeResult(result, "id", keyring);
    assert.deepEqual(await deserializeResult(ciphertext, "id", keyring), result);
    assert.notEqual(await serializeResult(result, "id", keyring), ciphertext);
  });
  await fc.assert(property, { seed: 7, numRuns: 200 });
});
