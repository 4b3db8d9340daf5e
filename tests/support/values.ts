const cycle = { name: "loop" };
cycle.self = cycle;

/** Values that must be deeply equal after they have been stored and replayed. */
export const VALUES = {
  undefined: undefined,
  null: null,
  numbers: [NaN, -0, Infinity, 0.1, undefined],
  text: "Zoë 😀 \0 \ud800 \u2028 </script> \\u0041",
  date: new Date("2027-01-02T03:04:05.678Z"),
  bigint: 2n ** 70n,
  bytes: Uint8Array.of(0, 255, 128),
  view: Uint8Array.of(1, 2, 3, 4).subarray(1, 3),
  map: new Map([[1, new Set(["a"])], ["b", { c: undefined }]]),
  cycle,
};
