import { toError } from "../internal/validation.ts";
import { type Command, EXIT_CODES, type Invocation, type Report } from "./command.ts";
import { check } from "./commands/check.ts";
import { doctor } from "./commands/doctor.ts";
import { erase } from "./commands/erase.ts";
import { forget } from "./commands/forget.ts";
import { inspect } from "./commands/inspect.ts";
import { list } from "./commands/list.ts";
import { migrate } from "./commands/migrate.ts";
import { purge } from "./commands/purge.ts";
import { settle } from "./commands/settle.ts";
import { parseCommandLine } from "./flags.ts";
import { RECORD_FLAGS, RECORD_HELP, STORE_FLAGS, STORE_HELP } from "./store.ts";
import { formatJson, formatTable, type OutputStreams, Terminal } from "./terminal.ts";
import { VERSION } from "./version.ts";

const COMMANDS = new Map<string, Command>(
  Object.entries({ migrate, inspect, list, settle, erase, forget, purge, doctor, check }),
);

const TARGETS = {
  store: { flags: STORE_FLAGS, help: [STORE_HELP] },
  record: { flags: [...STORE_FLAGS, ...RECORD_FLAGS], help: [RECORD_HELP, STORE_HELP] },
  endpoint: { flags: [], help: [] },
};

const HELP = `Usage: oncekey COMMAND [OPTIONS]

${formatTable([...COMMANDS].map(([name, { summary }]) => ["", name, summary])).join("\n")}

  --json      Print one JSON object; for list, one per record
  -h, --help  Print this help, or a command's options
  --version   Print the version

The store's URL comes from --store or ONCEKEY_STORE.
Exit codes: 0 success; 1 no record, rejected or failed; 2 could not run; 3 inconclusive.`;

/** Runs a command line, prints its report or its error, and returns the exit code. */
export async function runCommandLine(
  args: string[],
  process: OutputStreams & Pick<Invocation, "env">,
): Promise<number> {
  const terminal = new Terminal(process);
  try {
    const { values: flags, positionals } = parseCommandLine(args);
    const report = await dispatchCommand(positionals, { flags, env: process.env, terminal });
    const { status = "success", lines = [], json } = report;
    terminal.printStdout(flags.json && json ? [formatJson(json)] : lines);
    return EXIT_CODES[status];
  } catch (error) {
    const { message } = toError(error);
    terminal.printStderr(`oncekey: ${message}`);
    if (args.includes("--json")) terminal.printStdout([formatJson({ error: message })]);
    return EXIT_CODES.error;
  }
}

async function dispatchCommand(positionals: string[], invocation: Invocation): Promise<Report> {
  const [name = "", ...args] = positionals;
  const { flags } = invocation;
  if (flags.version) return { lines: [VERSION], json: { version: VERSION } };
  const command = COMMANDS.get(name);
  if (flags.help || name === "help") {
    const subject = command ?? COMMANDS.get(args[0] ?? "");
    const help = subject ? [subject.help, ...TARGETS[subject.target].help].join("\n\n") : HELP;
    return { lines: help.split("\n"), json: { help } };
  }
  if (!command) {
    const names = [...COMMANDS.keys()].join(", ");
    throw new TypeError(`Expected a command: ${names}. See oncekey --help`);
  }

  const advice = `See oncekey ${name} --help`;
  const accepted = ["json", ...command.flags, ...TARGETS[command.target].flags];
  const unexpected = Object.keys(flags).find((flag) => !accepted.includes(flag));
  if (unexpected) throw new TypeError(`--${unexpected} is not an option of ${name}. ${advice}`);
  if (args.length > (command.target === "store" ? 0 : 1)) {
    const hint = command.target === "endpoint" ? "" : "A store's URL goes after --store. ";
    throw new TypeError(`Too many arguments. ${hint}${advice}`);
  }
  return await command.run({ ...invocation, argument: args[0] });
}
