// The type of what value.ts decodes. It is in a file of its own, since that module has a dependency.

/**
 * The type of a value after it has been stored. Primitives and built-in classes keep their type. Any
 * other object becomes the result of its `toJSON()`, or else its data without the methods.
 */
export type StoredValue<T> = unknown extends T ? T
  : T extends string | number | boolean | bigint | null | undefined | void ? T
  : T extends Date | RegExp | URL | URLSearchParams | ArrayBuffer | ArrayBufferView ? T
  : T extends { readonly [Symbol.toStringTag]: `Temporal.${string}` } ? T
  : T extends symbol | ((...args: never) => unknown) | Response | AsyncIterable<unknown> ? never
  : T extends ReadonlyMap<infer Key, infer Value> ? Map<StoredValue<Key>, StoredValue<Value>>
  : T extends ReadonlySet<infer Item> ? Set<StoredValue<Item>>
  : T extends readonly [] | readonly [unknown, ...unknown[]]
    ? { [Index in keyof T]: StoredValue<T[Index]> }
  : T extends readonly (infer Item)[] ? StoredValue<Item>[]
  : T extends { toJSON(): infer Json } ? StoredValue<Json>
  : {
    [
      Key in keyof T as Key extends symbol ? never
        : T[Key] extends (...args: never) => unknown ? (unknown extends T[Key] ? Key : never)
        : Key
    ]: StoredValue<T[Key]>;
  };
