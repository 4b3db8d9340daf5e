/** The members of the `Bun` global that are used. */
interface BunApi {
  readonly version: string;
  readonly semver: { satisfies(version: string, range: string): boolean };
  readonly RedisClient: new (url: string, options: { autoReconnect: boolean }) => {
    onclose: ((error: Error) => void) | null;
    connect(): Promise<unknown>;
    send(name: string, args: string[]): Promise<unknown>;
    close(): void;
  };
  inspect(value: unknown): string;
  file(path: string): { readonly size: number };
}

/** The members of the `bun:jsc` module that are used. */
export interface BunJscApi {
  estimateShallowMemoryUsageOf(value: object): number;
}

export const BUN: BunApi | undefined = (globalThis as { Bun?: BunApi }).Bun;
/** Bun's native Redis client and its memory estimate are tested only from this version on. */
export const IS_BUN_1_5_OR_LATER: boolean = BUN?.semver.satisfies(BUN.version, ">=1.5.0") ?? false;
export const IS_DENO: boolean = "Deno" in globalThis;
