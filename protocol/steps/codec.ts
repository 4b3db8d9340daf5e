// The serializers of values and failures. They have a dependency, so the first step imports them.

type Codec = typeof import("../../formats/value.ts") & typeof import("../../formats/failure.ts");

/** Set once `loadCodec` has resolved. A result is decoded synchronously, in its own macrotask. */
export let codec: Codec;

let loading: Promise<void> | undefined;

export function loadCodec(): Promise<void> {
  loading ??= Promise.all([import("../../formats/value.ts"), import("../../formats/failure.ts")])
    .then(([value, failure]) => {
      codec = { ...value, ...failure };
    });
  return loading;
}
