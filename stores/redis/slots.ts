import { encodeUtf8 } from "../../internal/bytes.ts";

const SLOT_COUNT = 16384;

/** CRC-16/XMODEM of each byte. */
const CRC_TABLE = Uint16Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 8;
  for (let bit = 0; bit < 8; bit++) crc = crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1;
  return crc;
});

/** Returns the Redis Cluster slot of `key`: a checksum of its `{tag}`, or of the entire key. */
export function findSlot(key: string): number {
  let crc = 0;
  for (const byte of encodeUtf8(/\{([^}]*)\}/.exec(key)?.[1] || key)) {
    crc = (crc << 8 & 0xffff) ^ CRC_TABLE[crc >> 8 ^ byte]!;
  }
  return crc % SLOT_COUNT;
}

/** Each character of a probe encodes four bits of its index, and the first encodes two. */
const PROBE_SHIFTS = [12, 8, 4, 0];
const FIRST_PROBE_CHARACTER = "@".charCodeAt(0);

/**
 * Returns key suffixes that hash to every slot once, after any prefix that has no `{tag}`. The checksum
 * is linear, so if that holds for one prefix, it holds for all.
 */
export function listSlotProbes(): string[] {
  return Array.from({ length: SLOT_COUNT }, (_, index) => {
    const codes = PROBE_SHIFTS.map((shift) => FIRST_PROBE_CHARACTER + (index >> shift & 0xf));
    return String.fromCharCode(...codes);
  });
}
