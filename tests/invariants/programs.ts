// Handlers whose path depends on their steps' failures and timing, each with the effects that a run
// without a crash can have. paths.ts has the invariant.

/** Calls `operation.step`. The name is also that of the step's effect. */
export type CallStep = (name: string) => Promise<unknown>;

interface Block {
  run(step: CallStep): Promise<unknown>;
  /** For each possible run, the steps that succeed. */
  readonly possibleRuns: string[][];
}

const ITEMS = ["a", "b", "c", "d"];
const WORKERS = [1, 2];
const POOL_RUNS = ITEMS.reduce<string[][]>(
  (runs, item) => runs.flatMap((run) => WORKERS.map((worker) => [...run, `${item} by ${worker}`])),
  [[]],
);

export const BLOCKS = {
  fallback: {
    run: (step) => step("ship").then(() => step("confirm"), () => step("refund")),
    possibleRuns: [["ship", "confirm"], ["refund"]],
  },

  "retry loop": {
    async run(step) {
      const ship = () => step("ship");
      await ship().catch(ship).then(() => step("confirm"), () => step("refund"));
    },
    possibleRuns: [["ship", "confirm"], ["refund"]],
  },

  /** The step's first failure is stored, although the step may then succeed. */
  "alert and retry": {
    async run(step) {
      const hasAlerted = await step("ship").then(() => false, async () => {
        await step("alert");
        await step("ship");
        return true;
      });
      await step(hasAlerted ? "confirm late" : "confirm");
    },
    possibleRuns: [["ship", "confirm"], ["alert", "ship", "confirm late"]],
  },

  race: {
    async run(step) {
      // The second result passes through more microtasks, which must not decide the winner.
      const winner = await Promise.race([
        step("quote a").then(() => "a"),
        step("quote b").then().then().then(() => "b"),
      ]);
      await step(`book ${winner}`);
    },
    possibleRuns: [
      ["quote a", "book a"],
      ["quote b", "book b"],
      ["quote a", "quote b", "book a"],
      ["quote a", "quote b", "book b"],
    ],
  },

  pool: { run: (step) => Promise.all(startWorkers(step)), possibleRuns: POOL_RUNS },

  /** The other workers continue after a failure, which the handler throws at the end. */
  "settled pool": {
    async run(step) {
      const workers = startWorkers(step);
      await Promise.allSettled(workers);
      await Promise.all(workers);
    },
    possibleRuns: POOL_RUNS,
  },

  /** Starts the next step as soon as the previous one has returned or thrown. */
  limiter: {
    run(step) {
      let previous: Promise<unknown> = Promise.resolve();
      return Promise.all(ITEMS.map((item) => {
        previous = previous.then(() => step(item), () => step(item));
        return previous;
      }));
    },
    possibleRuns: [ITEMS],
  },
} satisfies Record<string, Block>;

/** The blocks that a handler runs, in order. */
export type Program = (keyof typeof BLOCKS)[];

/** Prefixes each step's name with its block's index. */
export async function runProgram(program: Program, step: CallStep): Promise<void> {
  for (const [index, kind] of program.entries()) {
    await BLOCKS[kind].run((name) => step(`${index}: ${name}`));
  }
}

/** Each worker takes the next item whenever it has finished one. */
function startWorkers(step: CallStep): Promise<void>[] {
  const remaining = [...ITEMS];
  return WORKERS.map(async (worker) => {
    while (remaining.length > 0) await step(`${remaining.shift()} by ${worker}`);
  });
}
